# Every child from the starting program: plain sampling, the baseline for any evolutionary search.
defaults:
  - paper
  - _self_

choose: independent
at_once: 16
