defaults:
  - _endpoint
  - _tasks
  - _sandbox
  - _self_
  - search: paper
  - model: qwen3-8b

task: ???                # a task's name or folder, or a Gymnasium id
out: outputs/ttrl
seeds: 1                 # one after another, each with a new adapter
learn: true              # false is the control: the same search with frozen weights
# search= sets only the style of the prompts. Parents are chosen by PUCT, so greedy, independent and conversation are refused.

# TTT-Discover's settings.
steps: 50
parents: 8
rollouts: 64             # per parent; at least 3
temperature: 1.0
max_new_tokens: 32768    # or what the prompt leaves of model.max_length
puct: {c: 1.0, children: 2, states: 1000}
kl: 0.1                  # the weight of the penalty for leaving the base model
learning_rate: 4.0e-5
adam_betas: [0.9, 0.95]
lora: {rank: 32, alpha: 32}
lora_head: true          # adapt the output head too

thinking: null           # the chat template's default
serve: auto              # each rank starts vLLM on its GPU if it can, else generates in process; or vllm, local
vllm_memory: 0.45        # that server's share of the GPU
generation_batch: 64     # rollouts at once in process, or as many as the memory holds
micro_batch_tokens: null # replies share a training pass up to this size: 4096 on a GPU, 1024 on the CPU
recompute: auto          # auto: as few layers as the memory allows; or all, none
dry_run: false           # check the task and estimate the tokens
