defaults:
  - _training
  - _self_
  - model: qwen3.5-9b

out: outputs/${model.name}/sft
trainer:
  learning_rate: 1.0e-5    # the paper's
