domain: engineering
statement: >-
  Tune a PID controller for three equal lags in series, minimizing the integral of the absolute error after a unit
  step. gains() returns the three gains.
entry: gains
direction: minimize
timeout: 60
tasks:
  pid_control: {reference: 2}
