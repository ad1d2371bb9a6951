# @package _global_
about: SFT of ${values.model} on the Finch Collection, and the held-out suite before and after.
out: outputs/${values.model}-finch
values:
  model: qwen3.5-9b
  data: collection=finch
  tasks: paper
steps:
  data: prepare $data
  sft: sft model=$model data=$out/data
  finch: export checkpoint=$out/sft/model
  base: eval model=$model tasks=$tasks thinking_like=$out/data
  tuned: eval model.path=$out/finch tasks=$tasks thinking_like=$out/data
  report: report runs=[$out/base,$out/tuned]
