# @package _global_
defaults:
  - finch_9b
  - _self_

values:
  model: qwen3.5-4b
