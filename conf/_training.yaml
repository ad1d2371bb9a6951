data: outputs/data/finch   # a folder from `eft prepare`
batch_size: 128            # the paper's; samples per optimiser step, whatever the number of ranks
num_tasks: null            # train on this many tasks: seeded, nested, stratified by domain
where: null                # train on the rows that match, as in where='gain > 0.01 and on_best_lineage'
token_budget: null         # train for this many tokens, however many epochs that takes
validation_samples: 900    # the paper's
seed: 0

peft: null                 # lora trains an adapter in place of all parameters
lora: {rank: 32, alpha: 32}

# Speed and memory. None of these changes the gradient.
memory_gb: null            # per rank; by default 90% of what the GPU has free
recompute: auto            # auto: as few layers as the memory allows; or all, none
micro_batch_tokens: null   # samples share a forward pass up to this size: 4096 on a GPU, 1024 on the CPU
zero: zero3                # zero3, zero3_offload, or a DeepSpeed JSON file
compile: null              # fuse the work between matrix products with torch.compile; by default on a GPU only

fp8: false                 # FP8 matrix products, on Hopper or later. This does change the gradient

wandb: null                # on if you are logged in
dry_run: false             # print samples, tokens, steps, memory and time, without loading weights
gpus: null                 # in a dry run, plan for this many

# TRL's config. A key that is not listed takes a plus: +trainer.adam_beta2=0.95
trainer:
  num_train_epochs: 1      # the paper's
  max_steps: -1
  max_length: null         # by default model.max_length; longer samples are dropped, never cut
  lr_scheduler_type: cosine  # from here on, our choices: the paper does not give them
  warmup_steps: 0.03       # a fraction of the steps, or a count
  weight_decay: 0.0
  max_grad_norm: 1.0
  bf16: null               # by default model.bf16
  logging_steps: 1
  eval_steps: 50
  save_steps: 50
  save_total_limit: 2
