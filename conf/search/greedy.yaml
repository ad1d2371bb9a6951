# Every child from the best program so far.
defaults:
  - paper
  - _self_

choose: greedy
at_once: 1               # with more, a parent is the best of the results that have come
