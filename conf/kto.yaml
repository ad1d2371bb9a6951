defaults:
  - _training
  - _self_
  - model: qwen3.5-9b

# The paper does not give KTO's settings, so these are ours.
out: outputs/${model.name}/kto
sft_out: outputs/${model.name}/sft  # the SFT run to continue from, unless model.path is set
kl_pairs: 16               # mismatched pairs per step for the KL term; TRL has 16 per micro-step on 8 GPUs
trainer:
  learning_rate: 1.0e-6    # TRL's default
  beta: 0.1
  desirable_weight: null   # by default from the counts, so that Imp and Reg weigh the same in total
  undesirable_weight: null
