#!/bin/sh
# The sources keep to their layers, and the check notices when they do not.
set -eu
check=$CORF_SOURCE_DIR/tests/build/layering.sh
"$check" "$CORF_SOURCE_DIR"

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir "$tree/communicator"
echo '/* private */' >"$tree/communicator/private.h"

while read -r expected file header; do
    mkdir -p "$tree/$(dirname "$file")"
    echo "#include $header" >"$tree/$file"
    if report=$("$check" "$tree"); then found=allowed; else found=refused; fi
    echo "$file, $header: $found"
    [ "$found" = "$expected" ]
    [ "$found" = allowed ] || echo "$report" | grep -q "^$file:1: "
    rm "$tree/$file"
done <<'CASES'
allowed server/a.c "kvstore/store.h"
allowed examples/a.c <corf.h>
allowed tools/a.c "tools/io/format.h"
allowed coordinator/a.c <rocksdb/c.h>
refused server/a.c "coordinator/job.h"
refused coordinator/a.h "kvstore/store.h"
refused common/a.c <server/shard.h>
refused tools/a.c "communicator/private.h"
refused tools/a.c "private.h"
refused tools/io/a.c "kvstore/store.h"
refused examples/a.c "common/error.h"
refused examples/a.c "../common/error.h"
refused server/a.c "tests/support/testing.h"
refused kvstore/a.c <zmq.h>
refused communicator/a.c <rocksdb/c.h>
CASES
