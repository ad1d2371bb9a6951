domain: operations
statement: >-
  Order 80 jobs on one machine, minimizing the total weighted lateness of those that are late. sequence(duration,
  due, weight) returns the order.
entry: sequence
direction: minimize
timeout: 60
tasks:
  tardiness: {reference: 20000}
