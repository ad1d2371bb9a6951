# @package _global_
# The paper's recipe: the Finch Collection, one run per task.
sources:
  - path: minnesotanlp/Finch-Collection
    licence: CC-BY-4.0, meant for non-commercial research
one_run_per_task: true
out: outputs/data/finch
