#!/bin/sh
# libcorf exports exactly what corf.h declares, and brings no storage engine into a trainer.
set -eu
library=$CORF_PROGRAM_DIR/.libs/libcorf.so
lists=$(mktemp -d)
trap 'rm -rf "$lists"' EXIT

# A declaration begins its line with a type; comments, fields and inline functions do not.
sed -n '/^static/d; s/^[a-z].*[ *]\(corf_[a-z_0-9]*\)(.*/\1/p' \
    "$CORF_SOURCE_DIR"/communicator/corf.h \
    "$CORF_SOURCE_DIR"/communicator/corf_peers.h | sort >"$lists/declared"
nm --dynamic --defined-only "$library" | awk '{ print $NF }' | sort >"$lists/exported"
grep -qx corf_start "$lists/declared"
diff -u "$lists/declared" "$lists/exported"

readelf --dynamic "$library" | grep 'SONAME.*\[libcorf\.so\.[0-9]*\]'
ldd "$library" >"$lists/linked"
grep libzmq "$lists/linked"
if grep -E 'rocksdb|microhttpd|cudart' "$lists/linked"; then
    exit 1
fi
