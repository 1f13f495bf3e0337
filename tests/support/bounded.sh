#!/usr/bin/env bash
# Runs a test. One that hangs fails, and its log is kept. The log ends with what the test has cost.
LC_NUMERIC=C
TIMEFORMAT='Cost: %0R s, with %1U + %1S s of CPU'
time timeout --verbose --kill-after=10 "${CORF_TEST_SECONDS:-600}" "$@"
