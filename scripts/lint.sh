#!/bin/sh
# Usage: lint.sh BUILD JOBS [FILE...]. Formatting, clang-tidy, ruff, mypy and the layout; any finding fails.
set -eu
build=$1 jobs=$2
shift 2
files=${*:-$(git ls-files -co --exclude-standard)}
matching() { printf '%s\n' $files | grep -E "$1" || true; }

matching '\.([ch]|cpp)$' | xargs -r clang-format --dry-run --Werror
# src/os/darwin needs macOS's headers, which scripts/test-darwin.py has.
matching '\.c$' | grep -v '^src/os/darwin/' | xargs -r -n 4 -P "$jobs" clang-tidy --quiet -p "$build" --extra-arg=-fno-caret-diagnostics
# It includes C headers, whose enums cannot name a base type.
matching '\.cpp$' | xargs -r clang-tidy --quiet -p "$build" --checks='-performance-enum-size,clang-analyzer-cplusplus.*'
# By default ruff would take the folders of src/ for Python packages.
matching '\.py$' | xargs -r ruff check --quiet --config 'src=["."]' --line-length 120
matching '\.py$' | xargs -r ruff format --quiet --line-length 120 --check
matching '\.py$' | grep -v '^tests/' | xargs -r mypy --strict --ignore-missing-imports --cache-dir "$build/mypy"

python3 scripts/layout.py "$build"
