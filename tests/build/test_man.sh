#!/bin/sh
# Every option of every program and command is in its man page, with its argument and variable.
set -eu
cd "$CORF_PROGRAM_DIR"

# in_page PAGE COMMAND...
in_page() {
    page=$(sed 's/\\f[BR]//g; s/\\-/-/g' "man/$1.1")
    shift
    options=$("$@" --help | sed -n '/^  --help/d; s/^  --/--/p')
    [ -n "$options" ]
    printf '%s\n' "$options" | while read -r line; do
        printf '%s\n' "$page" | grep -qxF -- "$line" || { echo "$*: $line is missing" && exit 1; }
    done
}

in_page corf-coordinator ./corf-coordinator
in_page corf-server ./corf-server
for command in run status bench; do
    in_page corf ./corf "$command"
done
