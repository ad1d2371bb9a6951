# The model gets the task and the program once. It then answers turn after turn, and sees each edit's result.
defaults:
  - paper
  - _self_

choose: greedy           # a new conversation opens on the best program; with independent, on the starting one
at_once: 1               # conversations of one search that go on side by side
turns: 10                # at most; a conversation ends sooner if the model's context would fill
