# Two ZeRO-3 ranks on the CPU:
#   accelerate launch --config_file launch/accelerate/cpu_zero3.yaml train/sft.py model=tiny-qwen3.5 data=D
# The rest of DeepSpeed's config is the stage's zero= setting, as on GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero3_init_flag: true
num_machines: 1
num_processes: 2
rdzv_backend: static
use_cpu: false  # true would bypass DeepSpeed; it picks the CPU by itself where there is no GPU
