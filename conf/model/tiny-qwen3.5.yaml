# Qwen3.5 in miniature with seeded random weights, for smoke tests. It needs no download.
name: tiny-qwen3.5
base: builtin:tiny-qwen3.5
path: null               # other weights of this architecture: a folder or hub id
export_name: Finch-tiny
max_length: 32768
bf16: false              # so that runs can be compared closely
