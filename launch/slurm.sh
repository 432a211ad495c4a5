#!/usr/bin/env bash
# sbatch launch/slurm.sh --recipe paper --prepared_dir rows --output_dir out
# Five minutes before the time limit the run saves and stops, and the job is queued again until the run has finished.
#SBATCH --job-name=dacbert
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# One task for each GPU and no launcher between, so that Slurm's signal reaches every process. For more GPUs, raise
# --nodes, and --ntasks-per-node together with --gpus-per-node. Two minutes after one process has ended, so do the rest.
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
srun --wait=120 bash -c '
    if ((SLURM_NTASKS > 1)); then
        export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS LOCAL_RANK=$SLURM_LOCALID
        export LOCAL_WORLD_SIZE=$((SLURM_NTASKS / SLURM_NNODES))
    fi
    exec dacbert pretrain "$@"' dacbert "$@"
status=$?

if ((status == 128 + $(kill -l USR1))); then
    scontrol requeue "$SLURM_JOB_ID"
else
    exit "$status"
fi
