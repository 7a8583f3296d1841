#!/bin/sh
# Usage: environment.sh FILE.yml PREFIX. Installs the file's conda-forge packages with whichever tool is at hand.
set -euf
file=$1 prefix=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

stop() {
    printf 'snug: %s\n' "$@" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

# Checked first, so that nobody waits for a download to learn it.
require_compiler() {
    printf '#include <omp.h>\n#include <stdio.h>\nint main(void) { return omp_get_max_threads(); }\n' >"$scratch/probe.c"
    # Apple's compiler takes OpenMP from the packages that are yet to come.
    if [ "$(uname)" = Darwin ]; then
        ${CC:-cc} --version >/dev/null 2>&1 || stop "the build needs Apple's compilers: xcode-select --install"
        return
    fi
    # CC may hold flags too.
    ${CC:-cc} -fopenmp "$scratch/probe.c" -o "$scratch/probe" 2>/dev/null ||
        stop "the build needs a C compiler with OpenMP and the C library's headers." \
            "Install them (apt install gcc libc6-dev, or dnf install gcc), or name one in CC."
    printf '#include <exception>\nint main() { return std::uncaught_exceptions(); }\n' >"$scratch/probe.cpp"
    ${CXX:-c++} -std=c++17 "$scratch/probe.cpp" -o "$scratch/probe" 2>/dev/null ||
        stop "the build needs a C++ compiler too." "Install one (apt install g++, or dnf install gcc-c++), or name one in CXX."
}

# py-rattler goes into the scratch folder, and leaves the system's Python as it is.
install_rattler() {
    set -- install --quiet --disable-pip-version-check --only-binary :all: --target "$scratch/modules" 'py-rattler==0.30.*'
    alternative="Or install micromamba, mamba or conda."
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
        stop "installing the libraries needs Python 3.10 or later with pip (apt install python3 python3-pip)." "$alternative"
    if python3 -m pip --version >/dev/null 2>&1; then
        PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 PIP_ROOT_USER_ACTION=ignore python3 -m pip "$@"
    elif python3 -m venv "$scratch/venv" >/dev/null 2>&1; then
        PIP_USER=0 "$scratch/venv/bin/python" -m pip "$@"
    else
        stop "this python3 has neither pip nor venv: apt install python3-pip, or dnf install python3-pip." "$alternative"
    fi
}

require_compiler
set -- $(sed -n '/^dependencies:/,$s/^ *- *\([^ #]*\).*/\1/p' "$file")
echo "installing $* into $prefix" >&2
for tool in micromamba mamba conda; do
    if has "$tool"; then
        rm -rf "$prefix"
        "$tool" create --quiet --yes --override-channels --channel conda-forge --prefix "$prefix" "$@"
        exit
    fi
done
install_rattler
rm -rf "$prefix"
PYTHONPATH="$scratch/modules" python3 "$(dirname "$0")/environment.py" "$prefix" "$@"
