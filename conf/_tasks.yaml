start: null              # a held-out task's statement and starting program: paper (the default) or short
# Your own copies of the data that some tasks need. By default it is in the cache, where `eft tasks download=true` puts it.
task_data:
  transactions: null     # this one is installed already
  atcoder: null
  frontier_cs: null
  eplb: null
  llm_sql: null
  llm_srbench: null
upstream: {}             # +upstream.TASK=FOLDER takes its prompt and starting program, and keeps our verifier
python: null             # the interpreter for your own tasks and a third party's evaluator; by default this one
metric: null             # the metric of such an evaluator that is the score; by default combined_score
direction: null          # maximize or minimize that metric
