defaults:
  - _searching
  - _watching
  - _endpoint
  - _tasks
  - _sandbox
  - _self_
  - search: paper
  - model: null

tasks: training          # a suite, or a list of task names and folders; galapagos is hundreds of real tasks
seeds: 1                 # how many, or a list, such as [3,4]
out: outputs/collect
