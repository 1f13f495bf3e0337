#!/bin/sh
# installed.sh BINDIR LIBDIR: a program built with pkg-config trains on what "make install" left,
# with nothing of the build tree in its environment.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset CORF_PROGRAM_DIR

flags=$(PKG_CONFIG_PATH=$2/pkgconfig pkg-config --cflags --libs corf)
# shellcheck disable=SC2086
${CC:-cc} -std=c99 -Wall -Wextra -pedantic -Werror "$(dirname "$0")/installed.c" $flags \
    -Wl,-rpath,"$2" -o "$work/trainer"

[ "$(CORF_COORDINATOR=local "$work/trainer")" = 1 ]
[ "$("$1/corf" run --no-save --servers 2 --trainers 3 -- "$work/trainer" | sort -u)" = 3 ]
