# @package _global_
defaults:
  - ttrl_erdos
  - _self_

values:
  task: circle_packing_32
