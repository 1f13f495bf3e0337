#!/bin/bash
# A job under Slurm, with a server on every node and a trainer for every task. From a folder that
# all nodes share:
#
#     sbatch --nodes 2 --ntasks-per-node 8 slurm.sbatch python train.py [ARGUMENT]...
#
# The job gets a secret of its own, in corf-JOBID/. The daemons take further options from the
# environment, such as CORF_COORDINATOR_HTTP. With CHECKPOINTS=DIR, the job is saved there two
# minutes before its time is up, and resumes when it is submitted again.
#SBATCH --job-name corf
#SBATCH --signal B:USR1@120
set -euo pipefail

folder=$PWD/corf-$SLURM_JOB_ID
rm -rf "$folder" # of an earlier attempt, if the job was requeued
mkdir -m 700 "$folder"
export CORF_SECRET_FILE=$folder/secret CORF_COORDINATOR=file:$folder/address
export CORF_COORDINATOR_CHECKPOINT_DIR=${CHECKPOINTS:-} CORF_SERVER_CHECKPOINT_DIR=${CHECKPOINTS:-}
export CORF_TRAINER_LISTEN=0.0.0.0:0
corf secret "$CORF_SECRET_FILE"

# SIGTERM has the coordinator write a last checkpoint, if it has a folder, and end the servers.
# A second signal, as after Ctrl-C, would have it give that up.
finish() {
    local status=$?
    trap '' USR1
    [[ $(corf status --json 2>/dev/null) == *'"state": "stopping"'* ]] ||
        kill "$coordinator" 2>/dev/null || true
    wait "$coordinator" || status=$((status ? status : 1))
    wait
    rm -rf "$folder"
    exit "$status"
}

exec 3< <(exec corf-coordinator --listen 0.0.0.0:0 --address-file "$folder/address" \
    --servers "$SLURM_JOB_NUM_NODES" --trainers "${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}")
coordinator=$!
trap finish EXIT
trap 'exit 1' USR1
read -r -u 3 _ # it has started, or has said why not

srun --overlap --cpu-bind none --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 \
    corf-server --listen 0.0.0.0:0 &
srun --overlap "$@" &
wait $! # unlike a command in the foreground, this lets the signal in
