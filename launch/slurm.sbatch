#!/usr/bin/env bash
# One training stage on several nodes. Activate your environment, then add your site's options:
#   sbatch --nodes=2 --partition=P --account=A --time=8:00:00 launch/slurm.sbatch sft model=qwen3.5-9b
# data= and out= must be on a file system that all nodes share.
#SBATCH --job-name=eft
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --signal=TERM@600
#SBATCH --output=eft-%j.log
set -euo pipefail

# SIGTERM comes ten minutes before the time limit. Give the ranks that long to save; submit again to resume.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=570

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# The inner shell expands SLURM_NODEID, which differs on each node.
srun --kill-on-bad-exit bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' _ \
    --multi_gpu --same_network \
    --num_machines "$SLURM_JOB_NUM_NODES" --num_processes "$((SLURM_JOB_NUM_NODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$first_node" --main_process_port "$((20000 + SLURM_JOB_ID % 10000))" \
    -m eft "$@"
