defaults:
  - _endpoint
  - _tasks
  - _sandbox
  - _self_
  - model: qwen3.5-9b

parents: ???             # one or more output folders of `eft collect`, `eft eval` or `eft ttrl`
out: outputs/${model.name}/rl
tasks: []                # only these of their tasks: names, suites, or where your task folders are now
hold_out: []             # names or patterns to leave out, besides the paper's tasks and those that model.path's data held out
seed: 0

# The paper has no RL over many tasks, so these settings are ours.
steps: 100
prompts: 16              # per step; the tasks take turns
rollouts: 8              # per prompt; at least 2
token_budget: null       # stop early, at the first step that has trained on this many tokens in all
temperature: 1.0
max_new_tokens: 16384    # or what the prompt leaves of model.max_length; a reply that is cut off is invalid
reward:                  # an Imp earns up to 1, and 0.5 for the median gain of its task's searches
  regression: 0.2        # the most that a worse child loses, and what one loses that changes nothing
  invalid: 0.5           # what a reply loses that gives no working child
kl: 0.0                  # the weight of the penalty for leaving the starting model; it costs one more forward pass
learning_rate: 4.0e-5
adam_betas: [0.9, 0.95]
lora: {rank: 32, alpha: 32}
lora_head: false         # adapt the output head too

thinking: null           # the chat template's default, which is the mode that the model was trained in
serve: auto              # each rank starts vLLM on its GPU if it can, else generates in process; or vllm, local
vllm_memory: 0.45        # that server's share of the GPU
generation_batch: 64     # rollouts at once in process, or as many as the memory holds
micro_batch_tokens: null # replies share a training pass up to this size: 4096 on a GPU, 1024 on the CPU
recompute: auto          # auto: as few layers as the memory allows; or all, none
save_steps: null         # also keep the adapter of every so many steps, for `eft probe checkpoints=` to choose from
wandb: null              # on if you are logged in
dry_run: false           # check the tasks, and count the prompts and tokens
