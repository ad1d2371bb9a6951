suites:
  # EvoPolicyGym's benchmark (Wang et al., arXiv 2607.02440). It is held out of training data.
  core16:
    - Acrobot-v1
    - MountainCarContinuous-v0
    - BipedalWalker-v3
    - CarRacing-v3
    - Reacher-v5
    - HalfCheetah-v5
    - Ant-v5
    - Pusher-v5
    - MiniGrid-DoorKey-16x16-v0
    - MiniGrid-KeyCorridorS4R3-v0
    - MiniGrid-FourRooms-v0
    - MiniGrid-ObstructedMaze-1Q-v1
    - parking-v0
    - roundabout-v0
    - FetchPush-v4
    - FetchPickAndPlace-v4
  # Ours, for training data: other problems than Core16's, not other sizes of them.
  control:
    - CartPole-v1
    - Pendulum-v1
    - LunarLander-v3
    - LunarLanderContinuous-v3
    - InvertedPendulum-v5
    - InvertedDoublePendulum-v5
    - Swimmer-v5
    - Hopper-v5
    - Walker2d-v5
    - FrozenLake8x8-v1
    - Blackjack-v1
    - MiniGrid-LavaGapS7-v0
    - MiniGrid-Dynamic-Obstacles-8x8-v0
    - merge-v0

# What an environment's own documentation leaves out, by package or id.
notes:
  minigrid: >-
    obs["image"][x][y] is (object, colour, state) for a 7×7 view in which the agent stands at x=3, y=6 and faces y=0. Its
    own cell shows what it carries. Objects: 0 unseen, 1 empty, 2 wall, 3 floor, 4 door, 5 key, 6 ball, 7 box, 8 goal, 9 lava.
    Colours: 0 red, 1 green, 2 blue, 3 purple, 4 yellow, 5 grey. A door's state: 0 open, 1 closed, 2 locked.
    obs["direction"] is 0 east, 1 south, 2 west, 3 north, and obs["mission"] is text. Actions: 0 turn left, 1 turn right,
    2 forward, 3 pick up, 4 drop, 5 toggle, 6 done. Success pays more the sooner it comes.
  parking-v0: >-
    obs["observation"] is the car's (x/100, y/100, vx/5, vy/5, cos heading, sin heading), and obs["desired_goal"] the same
    for the parking space. The action is (acceleration, steering). Each step costs a weighted distance from the goal. Reaching
    the goal ends the episode, and so does a collision, which costs 5.
  roundabout-v0: >-
    Drive through a roundabout in traffic. Row 0 of the observation is your car and the other rows are the nearest ones:
    (present, x/100, y/100, vx/15, vy/15), clipped to [-1, 1]. Actions: 0 lane left, 1 idle, 2 lane right, 3 faster, 4 slower.
    Each step pays up to 1, more at speed and a little less for a lane change. A collision ends the episode.
  merge-v0: >-
    Drive along a motorway while a car merges from a ramp. Row 0 of the observation is your car and the other rows are the
    nearest ones, relative to it: (present, x, y, vx, vy), scaled to [-1, 1]. Actions: 0 lane left, 1 idle, 2 lane right,
    3 faster, 4 slower. Speed and the right lane pay. A collision ends the episode.

# Held-out mean returns of one run each, from EvoPolicyGym's leaderboard (github.com/Linzwcs/EvoPolicyGym, MIT).
agents: [GPT-5.5, Claude Opus 4.7, MiniMax-M3, DeepSeek-V4-Pro, random]
published:
  Acrobot-v1: [-84.6875, -88.59375, -136.40625, -91.15625, -499.15625]
  MountainCarContinuous-v0: [95.21632036034762, 98.77355865253121, 91.88134370232375, 94.47733594465815, -33.359488]
  BipedalWalker-v3: [248.87433952921492, -15.844270020538715, -80.87367647010615, -97.4750034402532, -100.975808]
  CarRacing-v3: [604.1449208431347, 602.3372652227846, 233.43482820221337, 25.198665586048296, -29.627216]
  Reacher-v5: [-3.4726870331754416, -3.978723597456614, -5.103383964072854, -6.505763722363936, -43.771999]
  HalfCheetah-v5: [601.8327115520541, 452.0217704626293, 606.1536322343612, -0.4676944161665676, -291.843544]
  Ant-v5: [989.5804753204281, 990.149093275651, 983.4252953407882, 897.9947631876837, -34.602259]
  Pusher-v5: [-37.10630011891853, -38.51977888437037, -39.245446618032645, -54.17974515479469, -147.461739]
  MiniGrid-DoorKey-16x16-v0: [0.98622314453125, 0.982696533203125, 0, 0, 0]
  MiniGrid-KeyCorridorS4R3-v0: [0.91826171875, 0.9297460937500001, 0, 0, 0]
  MiniGrid-FourRooms-v0: [0.6641874999999999, 0.70103125, 0.4034375, 0.07856250000000001, 0.041688]
  MiniGrid-ObstructedMaze-1Q-v1: [0.90359375, 0.911328125, 0, 0, 0]
  parking-v0: [-30.23652819689018, -38.1811543444992, -32.70967968450967, -53.38364468084845, -47.447772]
  roundabout-v0: [9.817708333333334, 9.330729166666666, 9.520833333333334, 10.203125, 7.1875]
  FetchPush-v4: [-18.15625, -19.6875, -25.875, -27.65625, -46.03125]
  FetchPickAndPlace-v4: [-11.8125, -13.34375, -13.21875, -20.5625, -43.75]
