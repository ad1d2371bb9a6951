defaults:
  - _self_
  - collection: null

sources: []              # folders, files or hub ids; or {path: P, task: T, domain: D, licence: L}
                         # a log without combined_score takes {path: P, metric: M, direction: maximize or minimize}
out: outputs/data/own
sft_labels: [imp]        # the paper's; [imp,reg] is its ablation; nc and broken are allowed too
kto_negatives: [reg]     # the paper's; broken and cut_off may be added
min_improvement: 0.0     # a change in combined_score up to this size, either way, is NC
min_quality: 0.0         # an Imp child must score at least as high as this share of its task's working children
credit_repairs: false    # true judges a repair against the last working program before the break
reasoning: keep          # or drop, or the most tokens of it to keep
conversations: false     # true rebuilds them from the logs' lineages; short does so in search=short's words
conversation_tokens: 16384  # a rebuilt conversation starts afresh before it passes this estimated length
rename_variables: false  # true gives Python programs' variables random names, new in each conversation
hold_out: []             # your own tasks to leave out: names, or patterns such as 'sorting_*'
allow_held_out: false    # true lets evaluation tasks in, and everything made from the data says so
one_run_per_task: false  # keep only each task's longest run
max_per_task: null       # caps on samples
max_per_domain: null
validation_share: 0.043  # the paper leaves out 16 of 371 tasks; this value is not applied to under 200 samples
seed: 0
workers: null            # all cores
