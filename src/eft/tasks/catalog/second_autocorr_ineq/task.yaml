domain: mathematics
statement: >-
  The second autocorrelation inequality: find non-negative step heights f maximizing
  |g|_2^2 / (|g|_1 * |g|_inf), where g = f conv f is piecewise linear. run() returns (f, value, loss, n).
entry: run
direction: maximize
timeout: 360
tasks:
  second_autocorr_ineq: {reference: 0.8962799441554086, best_human: 0.9015, best_known: 0.96359}
