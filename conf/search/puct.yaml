# TTT-Discover's choice of parents, with one child per choice and no learning.
defaults:
  - paper
  - _self_

choose: puct
at_once: 5
puct: {c: 1.0, children: 2, states: 1000}
