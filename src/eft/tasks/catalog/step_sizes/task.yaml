domain: numerical algorithms
statement: >-
  Choose {{ n }} step sizes for gradient descent on any quadratic with curvature from 1 to {{ condition }},
  minimizing the worst factor by which the error shrinks. schedule() returns them.
entry: schedule
direction: minimize
timeout: 60
tasks:
  step_sizes_4: {params: {n: 4, condition: 10}, reference: 0.1}
  step_sizes_8: {params: {n: 8, condition: 30}, reference: 0.1}
  step_sizes_16: {params: {n: 16, condition: 100}, reference: 0.1}
