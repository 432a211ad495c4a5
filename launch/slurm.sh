#!/usr/bin/env bash
# sbatch launch/slurm.sh --recipe paper --prepared_dir rows --output_dir out
# Five minutes before the time limit the run saves and stops, and the job is queued again until the run has finished.
#SBATCH --job-name=dacbert
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# A job that is too short to get anything done would otherwise be requeued for ever.
max_requeues=${DACBERT_MAX_REQUEUES:-30}

output_dir='' previous=''
for argument in "$@"; do
    [[ $previous == --output[_-]dir ]] && output_dir=$argument
    [[ $argument == --output[_-]dir=* ]] && output_dir=${argument#*=}
    previous=$argument
done
read_record() { cat -- "$output_dir/run.json" 2>/dev/null; }
record_at_start=$(read_record)

requeue_unless_finished() {
    local record
    record=$(read_record)
    # The signal may come after the last save. With --overwrite_output_dir, another job would delete the result.
    if [[ $record != "$record_at_start" && $record == *'"finished": true'* ]]; then
        echo "The run had finished when the job's time ran out. If its upload had not, use dacbert push."
    elif ((${SLURM_RESTART_COUNT:-0} < max_requeues)); then
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "The run is unfinished after $max_requeues requeues. Submit it again, perhaps with a longer --time." >&2
        return 1
    fi
}

# One task for each GPU and no launcher between, so that Slurm's signal reaches every process. For more GPUs, raise
# --nodes, or --ntasks-per-node together with --gpus-per-node and --mem, which is for a whole node. Two minutes after
# one process has ended, so do the rest.
export MASTER_ADDR=$(hostname) # this script runs on the first node, whose name in Slurm need not be a host name
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # srun in Slurm 22.05 does not inherit it
trap : TERM # it ends the wait below, and not the script
srun --wait=120 bash -c '
    if ((SLURM_NTASKS > 1)); then
        export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS LOCAL_RANK=$SLURM_LOCALID
        export LOCAL_WORLD_SIZE=$((SLURM_NTASKS / SLURM_NNODES))
    fi
    exec dacbert pretrain "$@"' dacbert "$@" &
wait $!
status=$?
trap '' TERM

# A run that has not stopped by the limit itself gets SIGTERM, as from scancel. Only Slurm can tell the two apart.
timed_out() { [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%r) == TimeLimit ]]; }
if ((status == 128 + $(kill -l USR1))) || { ((status != 0)) && timed_out; }; then
    requeue_unless_finished
    status=$?
fi
wait # after SIGTERM, the run may still be saving
exit "$status"
