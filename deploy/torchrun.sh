#!/bin/bash
# A job under torchrun, with a server on every node and the coordinator on the first.
# On each node:
#
#     export CORF_SECRET_FILE=~/corf.secret MASTER_ADDR=node1 NODES=2 TRAINERS_PER_NODE=8
#     NODE_RANK=0 torchrun.sh [TORCHRUN OPTION]... train.py [ARGUMENT]...
#
# The daemons take further options from the environment, such as CORF_COORDINATOR_HTTP.
set -euo pipefail
: "${CORF_SECRET_FILE:?is not set; \`corf secret FILE\` makes one}"
: "${MASTER_ADDR:?must name the node of rank 0}" "${NODE_RANK:?must count the nodes from 0}"
nodes=${NODES:-1} per_node=${TRAINERS_PER_NODE:-1} port=${PORT:-7400}
export CORF_COORDINATOR=$MASTER_ADDR:$port CORF_TRAINER_LISTEN=0.0.0.0:0

# SIGTERM has the coordinator write a last checkpoint, if it has a folder, and end the servers.
# A second signal, as after Ctrl-C, would have it give that up.
finish() {
    local status=$?
    if [ -n "${coordinator:-}" ]; then
        [[ $(corf status --json 2>/dev/null) == *'"state": "stopping"'* ]] ||
            kill "$coordinator" 2>/dev/null || true
        wait "$coordinator" || status=$((status ? status : 1))
    fi
    wait
    exit "$status"
}
trap finish EXIT

if [ "$NODE_RANK" = 0 ]; then
    exec 3< <(exec corf-coordinator --listen "0.0.0.0:$port" --servers "$nodes" \
        --trainers $((nodes * per_node)))
    coordinator=$!
    read -r -u 3 _ # it has started, or has said why not
fi
corf-server --listen 0.0.0.0:0 &

torchrun --nnodes "$nodes" --node-rank "$NODE_RANK" --nproc-per-node "$per_node" \
    --master-addr "$MASTER_ADDR" --master-port "${MASTER_PORT:-29500}" "$@"
