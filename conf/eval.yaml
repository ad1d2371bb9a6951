defaults:
  - _searching
  - _endpoint
  - _tasks
  - _sandbox
  - _self_
  - search: paper
  - model: null

tasks: paper             # a suite (paper, offline), or a list of task names and folders
seeds: 3                 # our choice; the paper does not say
out: outputs/eval
