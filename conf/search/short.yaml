# @package _global_
# Prompts of about 300 tokens, for models that train on a CPU.
defaults:
  - paper@search
  - _self_

start: short
search:
  templates: short
  islands: 2
  top_programs: 1
  diverse_programs: 0
