#!/bin/sh
# What has the prefix built in is made again when that changes, or "make install" fails half way.
set -eu
plan=$(MAKEFLAGS='' make -n -W install-folders libcorf-io.la)
for product in common/base/locate.lo libcorf.la libcorf-io.la; do
    case $plan in
    *"-o $product "*) ;;
    *) echo "$product would keep its old prefix" && exit 1 ;;
    esac
done
