# @package _global_
about: SFT and then KTO of ${values.model}, each evaluated. The paper does this for qwen3.5-4b and qwen3-8b.
out: outputs/${values.model}-kto
values:
  model: qwen3.5-4b
  data: collection=finch
  tasks: paper
steps:
  data: prepare $data
  sft: sft model=$model data=$out/data
  kto: kto model=$model model.path=$out/sft/model data=$out/data
  finch: export checkpoint=$out/sft/model
  finch-kto: export checkpoint=$out/kto/model
  base: eval model=$model tasks=$tasks thinking_like=$out/data
  after-sft: eval model.path=$out/finch tasks=$tasks thinking_like=$out/data
  after-kto: eval model.path=$out/finch-kto tasks=$tasks thinking_like=$out/data
  report: report runs=[$out/base,$out/after-sft,$out/after-kto]
