# @package _global_
about: >-
  Collects as the paper did: ${values.teacher} searches the training tasks with OpenEvolve's prompts, by edits and by
  rewrites in turn, and the transitions become training data.
out: outputs/collection
values:
  teacher: Qwen/Qwen3.5-397B-A17B  # the paper's, as its server names it
  url: http://localhost:8000/v1
  tasks: galapagos
  iterations: 100                  # ours; the paper does not give the length of its collecting runs
steps:
  collect: collect tasks=$tasks endpoint.url=$url endpoint.model=$teacher search.mode=mixed iterations=$iterations
  data: prepare sources=$out/collect one_run_per_task=true
