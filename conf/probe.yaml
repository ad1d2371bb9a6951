defaults:
  - _searching
  - _endpoint
  - _tasks
  - _sandbox
  - _self_
  - search: null
  - model: null

parents: ???             # one or more folders of finished searches, from `eft eval`, `eft collect` or `eft ttrl`
tasks: null              # by default all of theirs; or some, by name, suite or task folder
prompts: 12              # per task, from the early, middle and late thirds of its searches in turn
samples: 4               # replies to each prompt. The same command with more prompts or samples adds what is missing
seed: 0                  # draws the prompts
checkpoints: null        # in place of a model, a finished training: probe each checkpoint on validation tasks, and choose
out: outputs/probe
# Prompts are word for word as the searches asked them. search= shows the same parents in another style.
