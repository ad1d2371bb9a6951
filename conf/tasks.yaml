defaults:
  - _tasks
  - _self_

tasks: null              # a suite or a list of names; by default all
