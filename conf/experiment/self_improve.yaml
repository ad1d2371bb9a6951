# @package _global_
about: >-
  Self-improvement of ${values.model}, with no teacher: each round trains the model on its own searches of the
  training tasks, and evaluates it on held-out ones.
out: outputs/${values.model}-self-improve
rounds: 3
values:
  model: qwen3.5-4b
  start: null              # a model folder; by default the base model
  training: training
  tasks: offline
  previous_finch: ${values.start}
steps:
  start: eval model=$model model.path=$start tasks=$tasks
each_round:
  collect: collect model=$model model.path=$previous_finch tasks=$training
  data: prepare sources=$round/collect
  sft: sft model=$model model.path=$previous_finch data=$round/data
  kto: kto model=$model model.path=$round/sft/model data=$round/data
  finch: export checkpoint=$round/kto/model
  eval: eval model.path=$round/finch tasks=$tasks thinking_like=$out/start
  report: report runs=[$out/start,$every_eval]
