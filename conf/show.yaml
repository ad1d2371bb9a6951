defaults:
  - _self_
  - model: qwen3.5-9b

data: outputs/data/finch
stage: sft               # or kto
task: null               # look at this task only
index: 0
dropped: false           # true lists the dropped rows instead; a reason lists those dropped for it
