defaults:
  - _training
  - _self_
  - model: qwen3.5-9b

# Give the settings that you mean to train with.
out: outputs/doctor        # gets doctor.json and doctor.log; the disk that holds it is the one checked
trainer:
  learning_rate: 1.0e-5
