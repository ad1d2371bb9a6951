domain: systems
statement: >-
  Place language models on GPUs of 80 GB each, minimizing the highest KV-cache pressure (KVPR) of any GPU. A GPU's
  pressure is the sum of req_rate / slo over its models, divided by the memory that their model_size leaves free.
  compute_model_placement(gpu_num, models) returns {gpu: [model, ...]}, with every model placed once.
  The score is 1 + 1 / (the mean over 50 cases of the highest pressure).
entry: place_all
ships: [adapter.py]
direction: maximize
timeout: 360
tasks:
  prism: {best_human: 21.89, best_known: 26.26}
