#!/bin/sh
# The real libcorf-cuda: what it exports and needs, and what it says when it cannot use a GPU.
set -eu
library=$CORF_PROGRAM_DIR/.libs/libcorf-cuda.so
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

sed -n 's/^[a-z].*[ *]\(corf_[a-z_0-9]*\)(.*/\1/p' \
    "$CORF_SOURCE_DIR/include/corf_cuda.h" | sort >"$work/declared"
nm --dynamic --defined-only "$library" | awk '{ print $NF }' | sort >"$work/exported"
grep -qx corf_cuda_open "$work/declared"
diff -u "$work/declared" "$work/exported"

# It loads where there is neither a toolkit nor a driver.
readelf --dynamic "$library" >"$work/needs"
grep 'NEEDED.*libcorf\.so' "$work/needs"
if grep 'NEEDED.*libcuda' "$work/needs"; then
    exit 1
fi

# skips REASON [VARIABLE=VALUE]...
skips() {
    reason=$1
    shift
    status=0
    env "$@" "$CORF_PROGRAM_DIR/tests/unit/cuda/on_gpu" >"$work/said" || status=$?
    cat "$work/said"
    [ "$status" = 77 ]
    grep -q "^SKIP: no GPU can be used: .*$reason" "$work/said"
}

skips driver CUDA_VISIBLE_DEVICES=

echo 'int cuDriverGetVersion(int *version) { *version = 10020; return 0; }' >"$work/old.c"
cc -shared -fPIC "$work/old.c" -o "$work/libcuda.so.1"
skips 'is for CUDA 10.2.*update the driver' LD_LIBRARY_PATH="$work"
