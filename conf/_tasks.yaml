# Folders with other people's data, for the tasks that need it. `eft tasks` says what each lacks.
task_data:
  transactions: null
  atcoder: null
  frontier_cs: null
  eplb: null             # by default from the hub
  llm_sql: null          # likewise
upstream: {}             # +upstream.TASK=FOLDER takes its prompt and starting program, and keeps our verifier
python: null             # the interpreter for a third party's evaluator; by default this one
metric: null             # the metric of such an evaluator that is the score; by default combined_score
direction: null          # maximize or minimize that metric
