defaults:
  - _self_
  - collection: null

sources: []              # folders, files or hub ids; or {path: P, task: T, domain: D, licence: L}
                         # a log without combined_score takes {path: P, metric: M, direction: maximize or minimize}
out: outputs/data/own
sft_labels: [imp]        # the paper's; [imp,reg] is its ablation
min_improvement: 0.0     # a change in combined_score up to this size, either way, is NC
allow_held_out: false    # true lets evaluation tasks in, and everything made from the data says so
one_run_per_task: false  # keep only each task's longest run
max_per_task: null       # caps on samples
max_per_domain: null
validation_share: 0.043  # the paper leaves out 16 of 371 tasks; this value is not applied to under 200 samples
seed: 0
workers: null            # all cores
