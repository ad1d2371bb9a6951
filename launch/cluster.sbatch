#!/usr/bin/env bash
# One stage that scores programs: the command and the model on a GPU node, the candidates on CPU nodes.
# Activate your environment, which every node must have, and add your site's options to both parts below. Then:
#   sbatch launch/cluster.sbatch eval model.path=outputs/export
# Only the GPU node needs the tasks, the data and out=. Submit the same command again to resume.
#SBATCH --job-name=eft
#SBATCH --output=eft-%j.log
#SBATCH --no-kill
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH hetjob
#SBATCH --no-kill
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

# Ray refuses whoever lacks this token. It is new for each job, and is in no file and on no command line.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
address=${EFT_HEAD_HOST:-$SLURMD_NODENAME}:$((20000 + SLURM_JOB_ID % 10000))
# All that the CPU nodes get of your variables. Add any that sandbox.environment names to $EFT_NODE_VARIABLES.
variables=PATH,HOME,LANG,LD_LIBRARY_PATH,PYTHONPATH,EFT_CACHE,RAY_AUTH_TOKEN${EFT_NODE_VARIABLES:+,$EFT_NODE_VARIABLES}

started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait' EXIT

# The head runs no candidates, and prints a line once it is up.
exec 3< <(exec python -m eft.sandbox.cluster head "$address" --cores 0)
started+=($!)
read -r -u 3 line
echo "$line"

# The step takes whole nodes, and goes on when one fails. These variables would give it the GPU node's sizes.
env -u SLURM_CPUS_PER_TASK -u SLURM_TRES_PER_TASK -u SLURM_GPUS_PER_NODE -u SLURM_MEM_PER_NODE \
    srun --het-group=1 --whole --mem=0 --export="$variables" --no-kill --kill-on-bad-exit=0 --wait=0 \
    python -m eft.sandbox.cluster join "$address" &
nodes=$!
started+=("$nodes")

# The command starts vLLM on this node's GPU, on loopback.
python -m eft "$@" "sandbox.cluster=$address" &
command=$!
started+=("$command")

# End with the command, or fail once no CPU node is left.
wait -n "$nodes" "$command"
if kill -0 "$command" 2>/dev/null; then
    echo "The CPU nodes have left the cluster." >&2
    exit 1
fi
