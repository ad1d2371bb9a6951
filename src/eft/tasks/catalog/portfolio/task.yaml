domain: operations
statement: >-
  Divide money among 30 assets, maximizing the ratio of the expected return to its standard deviation.
  allocate(mean, covariance) returns the weights, none of them negative.
entry: allocate
direction: maximize
timeout: 60
tasks:
  portfolio: {reference: 1}
