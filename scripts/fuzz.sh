#!/bin/sh
# Usage: fuzz.sh BUILD SECONDS [PARSER...]. Inputs that reach new code are kept for the next run; faults fail the run.
set -eu
build=$(cd "$1" && pwd) seconds=$2
shift 2
cd "$build/fuzz-seeds"
status=0
for parser in ${*:-$(ls -d -- */ | tr -d /)}; do
    kept=$build/fuzz/corpus/$parser
    mkdir -p "$kept"
    if "$build/fuzz/fuzz_parsers" --parser="$parser" -max_total_time="$seconds" -timeout=10 \
        -artifact_prefix="$kept-" "$kept" "$parser" 2>"$kept.log"; then
        echo "$parser: $(tail -n 1 "$kept.log")"
    else
        echo "$parser: FAILED; see $kept.log"
        status=1
    fi
done
exit $status
