#!/bin/bash
# One Kiln worker, on one GPU. An array starts several:
#
#     export KILN_BROKER=tcp://HOST:7410 KILN_KEY=worker.key KILN_BROKER_KEY=broker.pub
#     sbatch --array=1-8 kiln-worker.sbatch [flags of kiln worker]
#
# For a worker without a GPU, give sbatch --gres=none.
#SBATCH --job-name=kiln-worker
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=8:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

# Slurm shows a job only the card that it was given, so that card is number 0.
device=cpu
if [ -n "${SLURM_JOB_GPUS:-}" ]; then device=cuda; fi

limits=(--threads "${SLURM_CPUS_PER_TASK:-1}")
if [ "${SLURM_MEM_PER_NODE:-0}" -gt 0 ]; then limits+=(--memory "$((SLURM_MEM_PER_NODE * 4 / 5))M"); fi

# Preemption and the time limit both begin with SIGTERM. With --drain 0 the worker then hands its
# conversion back at once, and the broker does not count the attempt.
exec "${KILN:-kiln}" worker --device "$device" "${limits[@]}" --idle-exit 300 --drain 0 "$@"
