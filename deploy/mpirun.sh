#!/bin/bash
# A job under Open MPI, with a server on every host and the coordinator on this one:
#
#     export CORF_SECRET_FILE=~/corf.secret HOSTS=node1,node2 TRAINERS_PER_HOST=8
#     mpirun.sh python train.py [ARGUMENT]...
#
# Every host needs the secret and the programs, under the same paths. The daemons take further
# options from the environment, such as CORF_COORDINATOR_HTTP.
set -euo pipefail
: "${CORF_SECRET_FILE:?is not set; \`corf secret FILE\` makes one}"
: "${HOSTS:?must list the hosts, with commas}"
IFS=, read -r -a hosts <<<"$HOSTS"
per_host=${TRAINERS_PER_HOST:-1}

# SIGTERM has the coordinator write a last checkpoint, if it has a folder, and end the servers.
# A second signal, as after Ctrl-C, would have it give that up.
finish() {
    local status=$?
    [[ $(corf status --json 2>/dev/null) == *'"state": "stopping"'* ]] ||
        kill "$coordinator" 2>/dev/null || true
    wait "$coordinator" || status=$((status ? status : 1))
    wait
    exit "$status"
}

exec 3< <(exec corf-coordinator --listen 0.0.0.0:0 --servers ${#hosts[@]} \
    --trainers $((${#hosts[@]} * per_host)))
coordinator=$!
trap finish EXIT
read -r -u 3 listening
export CORF_COORDINATOR=$HOSTNAME:${listening##*:} CORF_TRAINER_LISTEN=0.0.0.0:0

# Bound to one core, as they are by default, a process's threads would wait for each other.
mpirun=(mpirun --host "$HOSTS" --oversubscribe --bind-to none -x PATH)
for variable in "${!CORF_@}"; do
    mpirun+=(-x "$variable")
done

"${mpirun[@]}" --map-by ppr:1:node -n ${#hosts[@]} corf-server --listen 0.0.0.0:0 </dev/null &
"${mpirun[@]}" --map-by "ppr:$per_host:node" -n $((${#hosts[@]} * per_host)) "$@"
