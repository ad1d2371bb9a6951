defaults:
  - _searching
  - _self_
  - search: paper
  - model: null

tasks: held_out          # a suite, or a list of task names and folders
seeds: 3                 # our choice; the paper does not say
out: outputs/eval
