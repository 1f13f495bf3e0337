#!/bin/bash
# plant.sh SOURCE_DIR BUG_FILE: prints a copy of a shipped file with a bug planted in it.
#
# A bug file has a description, then "@ FILE", "- OLD TEXT" and "+ NEW TEXT", in which \n is a line
# break. The old text must occur exactly once. "= SEED" names a seed that has caught the bug.
set -eu
source_dir=$1 bug=$2

field() { sed -n "s/^$1 \?//p" "$bug"; }
file=$(field @) old=$(field -) new=$(field +)
old=${old//\\n/$'\n'} new=${new//\\n/$'\n'}
text=$(cat "$source_dir/$file")

before=${text%%"$old"*} after=${text#*"$old"}
if [[ -z $old || $text != *"$old"* || $after == *"$old"* ]]; then
    echo "$bug no longer applies: $file must hold exactly one of: $old" >&2
    exit 1
fi
printf '%s\n' "$before$new$after"
