#!/bin/bash
# test_planted.sh [SIMULATOR]...: each simulator has a planted bug, and must fail on a seed that
# the shipped code passes. With none named, those of $CORF_PLANTED. All bugs must still apply.
#
# The search begins at the seed that the bug's file names. Any change of the protocol deals the
# seeds anew, so it goes on with others of the same workload, and only then with all.
set -u
shipped=$CORF_PROGRAM_DIR/tests/sim/simulate
# shellcheck disable=SC2086
[ $# -gt 0 ] || set -- $CORF_PLANTED
[ $# -gt 0 ] || { echo "no planted bugs were named"; exit 1; }

status=0
for bug in "$CORF_SOURCE_DIR"/tests/sim/planted/*.bug; do
    "$CORF_SOURCE_DIR/tests/sim/plant.sh" "$CORF_SOURCE_DIR" "$bug" >/dev/null || status=1
done
for planted in "$@"; do
    name=$(basename "$planted" .sim)
    first=$(sed -n 's/^= //p' "$CORF_SOURCE_DIR/tests/sim/planted/$name.bug")
    output=$({ [ -z "$first" ] || "$planted" --seed "$first" --alike --seeds 3000; } 2>&1 &&
        "$planted" --seeds 20000 2>&1)
    seed=$(sed -n 's/^seed \([0-9]*\) has failed.*/\1/p' <<<"$output")
    broken=$(sed -n 's/^ *[0-9.]\+ .*FAILED: //p' <<<"$output")
    if [ -z "$seed" ]; then
        echo "MISSED $name: $output"
    elif [ -z "$broken" ]; then
        echo "CRASHED $name, where a check should have failed: $output"
    elif ! "$shipped" --seed "$seed" --seeds 1 >/dev/null; then
        echo "UNCLEAR $name: the shipped code fails seed $seed too"
    else
        printf '%-34s seed %-5s %.100s\n' "$name" "$seed" "$broken"
        continue
    fi
    status=1
done
exit $status
