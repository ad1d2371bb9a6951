runs: ???                # folders from `eft eval`, `policy`, `ttrl` or `probe`; the first is the base. A list or a pattern within is pooled: [base,finch-*]
labels: null             # a name for each; by default the folders'
num_tasks: null          # each run's number of training tasks, or null, to draw scaling curves
compare: []              # the terms that differ on purpose, such as [thinking] or [search]; other differences get no verdict
out: outputs/report
