domain: numerical algorithms
statement: >-
  Design a {{ n }}-point rule that integrates x^p over [0, 1] for every real p from {{ low }} to {{ high }},
  minimizing the worst relative error. rule() returns (nodes, weights).
entry: rule
direction: minimize
timeout: 60
tasks:
  quadrature_smooth_4: {params: {n: 4, low: 0, high: 12}, reference: 0.01}
  quadrature_steep_6: {params: {n: 6, low: 0, high: 40}, reference: 0.01}
  quadrature_singular_8: {params: {n: 8, low: -0.5, high: 6}, reference: 0.01}
