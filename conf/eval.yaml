defaults:
  - _searching
  - _watching
  - _endpoint
  - _tasks
  - _sandbox
  - _self_
  - search: paper
  - model: null

tasks: paper             # a suite (paper, offline), or a list of task names and folders
seeds: 3                 # our choice; the paper does not say. Or a list, such as [3,4]
out: outputs/eval
