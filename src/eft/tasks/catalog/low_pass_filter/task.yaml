domain: engineering
statement: >-
  Design a filter of 21 taps that passes frequencies up to 0.1 cycles a sample and stops those from 0.2, minimizing
  the largest error in its response. taps() returns them.
entry: taps
direction: minimize
timeout: 60
tasks:
  low_pass_filter: {reference: 0.1}
