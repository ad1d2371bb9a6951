# For a budget of a few dozen children: one line of descent, mostly from the best so far.
defaults:
  - paper
  - _self_

islands: 1
archive_size: 2
