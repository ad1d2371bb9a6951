defaults:
  - _self_
  - model: qwen3.5-9b

task: null               # look at this task only

# A search or a probe, running or finished.
run: null                # its folder. Alone it gives a row for each task, and with task= one for each attempt
seed: null               # of a search
prompt: null             # of a probe: its id, which task= lists
attempt: null            # a number from 1 on, or best
parts: [prompt, reply, diff, error]  # of the attempt; there is also program

# Or prepared data.
data: outputs/data/finch
stage: sft               # or kto
index: 0
dropped: false           # true lists the dropped rows instead; a reason lists those dropped for it
