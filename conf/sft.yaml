defaults:
  - _training
  - _self_
  - model: qwen3.5-9b

out: outputs/${model.name}/sft
chat_data: null            # a JSONL or Parquet file of ordinary chats, in a column `messages`, mixed in against forgetting
chat_share: 0.1            # their share of the samples
trainer:
  learning_rate: 1.0e-5    # the paper's
