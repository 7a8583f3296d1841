#!/bin/sh
# Usage: install.sh BUILD PREFIX [ENVIRONMENT]. Installs snug and, if it was built in a conda environment of its own,
# that environment's twin. A copy would not do: conda writes an environment's path into its libraries.
set -eu
build=$1 prefix=$2 environment=${3:-}
user_path=${SNUG_USER_PATH:-$PATH}

stop() {
    printf 'snug: %s\n' "$@" >&2
    exit 1
}

# The very builds that snug was linked against, without the tools that built it.
list_packages() {
    echo dependencies:
    for record in "$environment"/conda-meta/*.json; do basename "$record" .json; done |
        sed -E 's/(.*)-([^-]+)-([^-]+)$/  - \1=\2=\3/' | grep -vE '^  - (cmake|cmocka|ninja|pkg-config)='
}

install_libraries() {
    twin=$prefix/lib/snug/env
    list_packages >"$build/runtime.yml"
    cmp -s "$build/runtime.yml" "$twin/.ready" && return
    PATH=$user_path "$(dirname "$0")/environment.sh" "$build/runtime.yml" "$twin"
    cp "$build/runtime.yml" "$twin/.ready"
}

# The commands that snug prints must run, but a llama.cpp of the user's own comes first.
link_missing_tools() {
    tools=$(readlink "$build/llama-tools")
    [ "$tools" -ef "$environment/bin" ] && tools=env/bin
    ln -sfn "$tools" "$prefix/lib/snug/tools"
    for tool in llama-server llama-quantize llama-cli; do
        # A link of an earlier install may lead to the llama.cpp of that time.
        case $(readlink "$prefix/bin/$tool" || true) in ../lib/snug/*) rm "$prefix/bin/$tool" ;; esac
        if [ ! -e "$prefix/lib/snug/tools/$tool" ] || [ -e "$prefix/bin/$tool" ] || [ -L "$prefix/bin/$tool" ] ||
            (PATH=$user_path && command -v $tool >/dev/null); then
            continue
        fi
        ln -s ../lib/snug/tools/$tool "$prefix/bin/$tool"
        echo "linked $prefix/bin/$tool, since the PATH has none"
    done
}

[ -n "$prefix" ] || stop "PREFIX is empty; try make install PREFIX=~/.local"
[ -z "$environment" ] || [ -z "${DESTDIR:-}" ] ||
    stop "conda's libraries cannot be staged in DESTDIR; build against the system's with DEPS_PREFIX=/usr"
root=${DESTDIR:-}$prefix
mkdir -p "$root/bin" "$root/lib" 2>/dev/null && [ -w "$root/bin" ] && [ -w "$root/lib" ] ||
    stop "cannot write in $root; try make install PREFIX=~/.local"
if [ -n "$environment" ]; then
    prefix=$(cd "$prefix" && pwd)
    install_libraries
fi
cmake --install "$build" --prefix "$prefix" >/dev/null
[ -z "$environment" ] || link_missing_tools
echo "installed $root/bin/snug"
case ":$user_path:" in
*":$prefix/bin:"*) ;;
*) [ -n "${DESTDIR:-}" ] || echo "add $prefix/bin to your PATH" ;;
esac
