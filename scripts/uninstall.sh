#!/bin/sh
# Usage: uninstall.sh PREFIX. Removes what install.sh put there, and needs no build.
set -eu
cd "${DESTDIR:-}${1:?PREFIX is empty}"
for tool in bin/llama-*; do
    case $(readlink "$tool" || true) in ../lib/snug/*) rm "$tool" ;; esac
done
rm -f bin/snug lib/snug/tools lib/libsnug.so lib/libsnug.so.* lib/libsnug-mpi.so lib/pkgconfig/snug.pc include/snug.h \
    share/man/man1/snug.1 share/bash-completion/completions/snug share/zsh/site-functions/_snug \
    share/fish/vendor_completions.d/snug.fish
rm -rf lib/snug/env include/snug share/doc/snug
[ ! -d lib/snug ] || rmdir lib/snug
