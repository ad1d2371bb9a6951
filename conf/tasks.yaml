defaults:
  - _tasks
  - _self_

tasks: null              # suites or names, such as paper, galapagos or galapagos/algotune_*; by default all
download: false          # first get the data that these tasks lack; by default that of the paper's suite
sandbox:
  gpu: false             # as in a search, where GPU tasks are ready only with this
