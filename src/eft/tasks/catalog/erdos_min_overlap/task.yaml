domain: mathematics
statement: >-
  Erdős's minimum overlap: find a step function h on [0, 2] with values in [0, 1] and integral 1,
  minimizing the largest cross-correlation of h with 1 - h. run() returns (h, value, n).
entry: run
direction: minimize
timeout: 600
tasks:
  erdos_min_overlap: {reference: 0.38092303510845016, best_human: 0.380927, best_known: 0.380859}
