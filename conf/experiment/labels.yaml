# @package _global_
about: The label ablation on ${values.model}, SFT on Imp against SFT on Imp and Reg mixed.
out: outputs/${values.model}-labels
values:
  model: qwen3.5-4b
  data: collection=finch
  tasks: paper
steps:
  data-imp: prepare $data
  data-mixed: prepare $data sft_labels=[imp,reg]
  sft-imp: sft model=$model data=$out/data-imp
  sft-mixed: sft model=$model data=$out/data-mixed
  finch-imp: export checkpoint=$out/sft-imp/model
  finch-mixed: export checkpoint=$out/sft-mixed/model
  base: eval model=$model tasks=$tasks thinking_like=$out/data-imp
  imp: eval model.path=$out/finch-imp tasks=$tasks thinking_like=$out/data-imp
  mixed: eval model.path=$out/finch-mixed tasks=$tasks thinking_like=$out/data-imp
  report: report runs=[$out/base,$out/imp,$out/mixed]
