domain: operations
statement: >-
  Forecast each next value of a series from those before it, minimizing the mean squared error. smoothing() returns
  the three rates of a damped-trend exponential smoother.
entry: smoothing
direction: minimize
timeout: 60
tasks:
  demand_forecast: {reference: 2}
