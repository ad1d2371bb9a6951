# @package _global_
defaults:
  - ttrl_erdos
  - _self_

about: Test-time RL of the quickstart's model on ${values.task}, at a scale that two cores can run.
values:
  model: smollm2-135m
  start: outputs/quickstart/finch
  task: circle_packing_26
  settings: search=short max_new_tokens=48 seeds=3 steps=12 parents=2 rollouts=16
