# Who writes the children: a local model, an endpoint, or the scripted mutator.
model:
  path: null             # a checkpoint folder or hub id
scripted: false          # true changes one number at random; rule repeats what helped and reverses what hurt

# The paper's settings.
iterations: 100
temperature: 0.7         # null leaves this or top_p to the server, for models that refuse them
top_p: 0.95
max_new_tokens: 30000

thinking: null           # the chat template's default, which training sets to the mode it trained
thinking_like: null      # or the mode of this checkpoint, prepared data or evaluation, to compare on equal terms
serve: auto              # a model runs in vLLM where there is a GPU, else in this process; or vllm, local
generation_batch: 16     # prompts at once, in this process
token_cap: null          # stop before prompts and replies together can pass this many tokens
dry_run: false           # check the tasks and estimate the cost
