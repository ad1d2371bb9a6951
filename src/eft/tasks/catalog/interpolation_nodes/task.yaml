domain: numerical algorithms
statement: >-
  Choose {{ n }} nodes in [-1, 1] for polynomial interpolation, minimizing their Lebesgue constant.
  nodes() returns them.
entry: nodes
direction: minimize
timeout: 60
tasks:
  interpolation_nodes_7: {params: {n: 7}, reference: 2}
  interpolation_nodes_10: {params: {n: 10}, reference: 2}
  interpolation_nodes_14: {params: {n: 14}, reference: 2}
