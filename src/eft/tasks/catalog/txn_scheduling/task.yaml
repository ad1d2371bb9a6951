domain: systems
statement: >-
  Order the transactions of three workloads, minimizing the total makespan. Each operation takes one tick. In your
  order, a transaction starts as early as it can while its writes follow all earlier accesses to their keys and its
  reads follow all earlier writes. Workload(text) has num_txns, txns (lists of (kind, key, tick)) and
  get_opt_seq_cost(order), which also takes a partial order. get_random_costs() returns (total, three orders).
  The score is 1e6 / (1 + total).
entry: get_random_costs
ships: [txn_simulator.py]
direction: maximize
timeout: 600
data:
  key: transactions
  about: the workloads in SkyDiscover's benchmarks/ADRS/txn_scheduling
  patterns: [workloads.py]
  packaged: adrs_txn_scheduling
tasks:
  txn_scheduling: {best_human: 2724.8, best_known: 4761.9}
