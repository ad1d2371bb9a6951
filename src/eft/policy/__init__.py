"""EvoPolicyGym's protocol: a budget of episodes, two kinds of agent, and the hidden judging."""
