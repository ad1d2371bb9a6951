runs: ???                # folders from `eft eval`; the first is the base
labels: null             # a name for each; by default the folders'
num_tasks: null          # each run's number of training tasks, or null, to draw scaling curves
out: outputs/report
