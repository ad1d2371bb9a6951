defaults:
  - _searching
  - _endpoint
  - _sandbox
  - _self_
  - search: policy
  - model: null

tasks: core16            # a suite (core16, control), or a list of Gymnasium ids
budget: 128              # the paper's; training episodes per environment and seed
seeds: 1                 # the paper's; a report needs three for its intervals
out: outputs/policy
episodes: 4              # ours; what a model's submission plays, unless its reply asks for another number

# In place of a model, one of:
program: null            # a fixed policy: a file, or a folder with policy.py
agent: null              # a coding agent's command, run in a workspace
agent_timeout: null      # seconds, after which its submissions so far are judged
agents_at_once: 4
