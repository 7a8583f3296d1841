#!/bin/sh
# Usage: fuzz.sh BUILD SECONDS [PARSER...]. Inputs that reach new code are kept for the next run; faults fail the run.
set -eu
build=$(cd "$1" && pwd) seconds=$2
shift 2
# Harnesses write files for every input, so they work in memory where they can.
work=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 2' INT TERM
cp -R "$build/fuzz-seeds/." "$work"
cd "$work"
status=0
for parser in ${*:-$(ls -d -- */ | tr -d / | grep -v '\.d$')}; do
    kept=$build/fuzz/corpus/$parser
    mkdir -p "$kept"
    if "$build/fuzz/fuzz_parsers" --parser="$parser" -max_total_time="$seconds" -timeout=10 -close_fd_mask=2 \
        -artifact_prefix="$kept-" "$kept" "$parser" 2>"$kept.log"; then
        echo "$parser: $(tail -n 1 "$kept.log")"
    else
        echo "$parser: FAILED; see $kept.log"
        status=1
    fi
done
exit $status
