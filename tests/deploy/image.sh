#!/bin/sh
# Builds deploy/Dockerfile with Buildah, which needs no engine, and trains in the result. The base
# is a minimal Debian from this machine's package sources, so no registry is needed. As root.
set -eu
work=$(mktemp -d)
buildah() {
    command buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs "$@"
}
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot

sources=/etc/apt/sources.list.d/debian.sources
[ -f $sources ] || sources=/etc/apt/sources.list
apt-config dump | grep -iE '^Acquire::(https?::Proxy|Check-)' >"$work/apt.conf" || true
mmdebstrap --quiet --variant=apt --aptopt="$work/apt.conf" bookworm "$work/base.tar" "$sources"
base=$(buildah from scratch)
buildah add --quiet "$base" "$work/base.tar" /
buildah commit --quiet --rm "$base" localhost/base

buildah build --build-arg BASE=localhost/base --build-arg CFLAGS=-O0 --tag localhost/corf \
    --file "$CORF_SOURCE_DIR/deploy/Dockerfile" "$CORF_SOURCE_DIR"
container=$(buildah from localhost/corf)
[ "$(buildah run "$container" id -u)" = 7400 ]
buildah run "$container" corf run --servers 2 --trainers 2 --http 127.0.0.1:0 -- \
    corf-example-ctr --samples 20000 | grep '^checksum'
