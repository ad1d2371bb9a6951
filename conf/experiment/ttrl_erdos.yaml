# @package _global_
about: Test-time RL of ${values.model} on ${values.task}, beside the same search with frozen weights.
out: outputs/${values.model}-ttrl-${values.task}
values:
  model: qwen3-8b
  start: null              # a Finch folder; by default the base model
  task: erdos_min_overlap
  settings: ""
steps:
  frozen: ttrl model=$model model.path=$start task=$task learn=false $settings
  learning: ttrl model=$model model.path=$start task=$task $settings
  report: report runs=[$out/frozen,$out/learning]
