defaults:
  - _self_
  - experiment: ???

out: outputs/pipeline      # each step writes to a folder of its own name in here
dry_run: false             # print the commands and what they cost
accelerate: null           # a config file for Accelerate's launcher; by default training uses every GPU
cpu_lanes: 1               # without a GPU, this many steps run at once; each waits for those that it names through $out

# An experiment sets `about`, `steps` and `values`. In a step, $out and each $name of `values` are filled in.
values: {}
# It may also set `each_round`: steps that follow, `rounds` times, in the folder $round. There, $previous_NAME is
# the last round's step NAME (at first, from `values`), and $every_NAME lists that step of all rounds so far.
each_round: {}
rounds: 1
extra:                     # more overrides for every step of a stage, such as extra.eval="'seeds=5'"
  collect: ""
  prepare: ""
  sft: ""
  kto: ""
  rl: ""
  ttrl: ""
  eval: ""
  probe: ""
  policy: ""
