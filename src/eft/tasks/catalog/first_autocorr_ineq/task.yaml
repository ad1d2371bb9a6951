domain: mathematics
statement: >-
  The first autocorrelation inequality: find n non-negative step heights f minimizing
  2n * max(f conv f) / sum(f)^2. run() returns (f, value, loss, n).
entry: run
direction: minimize
timeout: 600
tasks:
  first_autocorr_ineq: {reference: 1.5052939684401607, best_human: 1.5097, best_known: 1.502863}
