domain: mathematics
statement: >-
  Pack {{ n }} circles in the unit square without overlap, maximizing the sum of their radii.
  run_packing() returns (centers, radii, sum).
entry: run_packing
direction: maximize
timeout: 360
tasks:
  circle_packing_26: {params: {n: 26}, reference: 2.635, best_human: 2.634, best_known: 2.635983}
  circle_packing_32: {params: {n: 32}, reference: 2.937, best_human: 2.936, best_known: 2.939573}
