# @package _global_
about: >-
  The quickstart shows the pipeline at toy scale. Its teacher is a script that changes one number at a time,
  so the model learns the edit format and little else. This is not the paper's result.
out: outputs/quickstart
values:
  model: smollm2-135m
  tasks: [circle_packing_26, erdos_min_overlap]
  search: search=short seeds=3 iterations=16 max_new_tokens=48 thinking_like=$out/data
steps:
  collect: collect tasks=training search=short iterations=12
  data: prepare sources=$out/collect
  sft: >-
    sft model=$model data=$out/data batch_size=8
    trainer.max_steps=22 trainer.learning_rate=2e-4 trainer.warmup_steps=0.1 wandb=false
  kto: >-
    kto model=$model model.path=$out/sft/model data=$out/data batch_size=8 kl_pairs=2
    trainer.max_steps=4 trainer.learning_rate=5e-6 validation_samples=8 wandb=false
  finch: export checkpoint=$out/kto/model
  base: eval model=$model tasks=$tasks $search
  tuned: eval model.path=$out/finch tasks=$tasks $search
  report: report runs=[$out/base,$out/tuned]
