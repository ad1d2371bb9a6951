domain: systems
statement: >-
  Expert parallelism load balancing: give the experts of a mixture-of-experts model replicas so that the load on
  every replica slot is even. rebalance_experts(weight, num_replicas, num_groups, num_nodes, num_gpus) gets a tensor
  [layers, experts] of recent loads and returns (phy2log [layers, replicas], log2phy [layers, experts, k] padded
  with -1, counts [layers, experts]). The plan is scored on the next period's load, which each expert splits evenly
  among its replicas: mean slot load over highest slot load, plus a small reward for speed.
entry: plan
ships: [adapter.py]
direction: maximize
timeout: 360
timed: true
data:
  key: eplb
  about: expert-load.json
  patterns: [expert-load.json]
  hub: abmfy/eplb-openevolve
tasks:
  eplb: {best_human: 0.1265, best_known: 0.1272}
