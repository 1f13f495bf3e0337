#!/bin/sh
# libcorf and libcorf-io export exactly what their headers declare, and libcorf brings no storage
# engine into a trainer.
set -eu
library=$CORF_PROGRAM_DIR/.libs/libcorf.so
lists=$(mktemp -d)
trap 'rm -rf "$lists"' EXIT

# exports LIBRARY HEADER...
exports() {
    nm --dynamic --defined-only "$CORF_PROGRAM_DIR/.libs/$1" | awk '{ print $NF }' |
        sort >"$lists/exported"
    shift
    # A declaration begins its line with a type; comments, fields and inline functions do not.
    (cd "$CORF_SOURCE_DIR" && sed -n '/^static/d; s/^[a-z].*[ *]\(corf_[a-z_0-9]*\)(.*/\1/p' "$@") |
        sort >"$lists/declared"
    [ -s "$lists/declared" ]
    diff -u "$lists/declared" "$lists/exported"
}

exports libcorf.so include/corf.h include/corf_peers.h
exports libcorf-io.so include/corf_io.h

readelf --dynamic "$library" | grep 'SONAME.*\[libcorf\.so\.[0-9]*\]'
ldd "$library" >"$lists/linked"
grep libzmq "$lists/linked"
if grep -E 'rocksdb|microhttpd|cudart' "$lists/linked"; then
    exit 1
fi
