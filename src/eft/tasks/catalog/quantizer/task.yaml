domain: engineering
statement: >-
  Choose 8 levels for rounding a standard normal variable, minimizing the mean squared error. levels() returns them.
entry: levels
direction: minimize
timeout: 60
tasks:
  quantizer: {reference: 0.05}
