# Small enough to train on a CPU.
name: smollm2-135m
base: HuggingFaceTB/SmolLM2-135M-Instruct
path: null               # other weights of this architecture: a folder or hub id
export_name: Finch-135M
max_length: 8192         # tokens; its context
bf16: null               # where the hardware has it
