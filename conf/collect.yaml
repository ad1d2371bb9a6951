defaults:
  - _searching
  - _endpoint
  - _tasks
  - _sandbox
  - _self_
  - search: paper
  - model: null

tasks: training          # a suite, or a list of task names and folders; galapagos is hundreds of real tasks
seeds: 1
out: outputs/collect
