# The base of Finch-8B.
name: qwen3-8b
base: Qwen/Qwen3-8B
path: null               # other weights of this architecture: a folder or hub id
export_name: Finch-8B
max_length: 32768        # tokens; the paper's limit
bf16: null               # where the hardware has it
