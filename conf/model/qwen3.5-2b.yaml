# The base of Finch-2B.
name: qwen3.5-2b
base: Qwen/Qwen3.5-2B
path: null               # other weights of this architecture: a folder or hub id
export_name: Finch-2B
max_length: 32768        # tokens; the paper's limit
bf16: null               # where the hardware has it
