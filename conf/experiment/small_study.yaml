# @package _global_
about: >-
  The paper's design at a scale that two cores can run, with a scripted teacher. It tests the method's parts;
  it does not reproduce the paper's result.
out: outputs/small-study
values:
  model: smollm2-135m
  tasks: [circle_packing_26, erdos_min_overlap, first_autocorr_ineq, second_autocorr_ineq]
  few: 3
  some: 12
  # Every SFT run gets the same number of tokens, so the runs differ only in which samples they see.
  sft: batch_size=8 token_budget=48000 trainer.learning_rate=2e-4 trainer.warmup_steps=0.1 validation_samples=16
  search: search=short seeds=3 iterations=16 max_new_tokens=48 thinking_like=$out/data
steps:
  collect: collect tasks=training search=short iterations=20
  data: prepare sources=$out/collect
  data-mixed: prepare sources=$out/collect sft_labels=[imp,reg]
  sft-all: sft model=$model data=$out/data $sft
  sft-mixed: sft model=$model data=$out/data-mixed $sft
  sft-few: sft model=$model data=$out/data num_tasks=$few $sft
  sft-some: sft model=$model data=$out/data num_tasks=$some $sft
  kto: >-
    kto model=$model model.path=$out/sft-all/model data=$out/data batch_size=8 kl_pairs=2
    trainer.max_steps=12 trainer.learning_rate=5e-6 validation_samples=16
  base: eval model=$model tasks=$tasks $search
  few-tasks: eval model.path=$out/sft-few/model tasks=$tasks $search
  some-tasks: eval model.path=$out/sft-some/model tasks=$tasks $search
  imp: eval model.path=$out/sft-all/model tasks=$tasks $search
  mixed: eval model.path=$out/sft-mixed/model tasks=$tasks $search
  imp-kto: eval model.path=$out/kto/model tasks=$tasks $search
  teacher: eval scripted=true tasks=$tasks $search
  against-imp: report runs=[$out/imp,$out/mixed,$out/imp-kto,$out/teacher]
  report: >-
    report runs=[$out/base,$out/few-tasks,$out/some-tasks,$out/imp,$out/mixed,$out/imp-kto,$out/teacher]
    num_tasks=[0,$few,$some,45,null,null,null]
