defaults:
  - _self_
  - model: qwen3.5-9b

num_tasks: [15, 187, 355]  # the paper's; the subsets are nested, and the base model is added at 0
token_budget: null         # train every point on this many tokens, to tell more tasks from more data
data: outputs/data/finch
out: outputs/${model.name}/sweep
tasks: paper               # what to evaluate on
seeds: 3
iterations: 100
extra:                     # more overrides for each point, such as extra.sft="'batch_size=64'"
  sft: ""
  eval: ""
dry_run: false
accelerate: null           # a config file for Accelerate's launcher; by default training uses every GPU
launcher: local            # local runs the points in turn; slurm submits one job each
slurm:                     # submitit's parameters; others take a plus
  gpus_per_node: 8
  cpus_per_task: 64
  slurm_mem: "0"           # all of the node's
  timeout_min: 1440
  slurm_partition: null
  slurm_account: null
