#!/bin/sh
# Usage: lint.sh BUILD JOBS [FILE...]. Formatting, clang-tidy, ruff, mypy and the order of folders; any finding fails.
set -eu
build=$1 jobs=$2
shift 2
files=${*:-$(git ls-files -co --exclude-standard)}
matching() { printf '%s\n' $files | grep -E "$1" || true; }

matching '\.[ch]$' | xargs -r clang-format --dry-run --Werror
matching '\.c$' | xargs -r -n 4 -P "$jobs" clang-tidy --quiet -p "$build" --extra-arg=-fno-caret-diagnostics
matching '\.py$' | xargs -r ruff check --quiet --line-length 120
matching '\.py$' | xargs -r ruff format --quiet --line-length 120 --check
matching '\.py$' | grep -v '^tests/' | xargs -r mypy --strict --ignore-missing-imports --cache-dir "$build/mypy"

# Each folder of src/ may include only itself and those before it.
later="kernel format import engine panel graph measure machine quantize report"
for folder in base $later; do
    later=${later#"$folder"} later=${later# }
    if [ -n "$later" ] && grep -rnE "#include \"($(echo "$later" | tr ' ' '|'))/" "src/$folder"; then
        echo "src/$folder uses a folder below it in docs/architecture.md" >&2
        exit 1
    fi
done
