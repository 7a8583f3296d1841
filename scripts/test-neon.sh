#!/bin/sh
# Usage: test-neon.sh BUILD JOBS. Cross-compiles the kernels with their harness, and runs that under qemu.
set -eu
out=$1/neon compiler=aarch64-linux-gnu-gcc
if ! command -v $compiler >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
    echo "This needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user." >&2
    exit 2
fi
rm -rf "$out"
mkdir -p "$out"
for twin in src/kernel/simd/*.c; do
    families="${families:-} $twin src/kernel/${twin##*/}"
done
# ggml's headers come last, so that nothing of this machine's hides the target's own.
for source in $families src/types/table.c src/types/ik/formats.c src/types/encoders/*.c src/os/host.c src/os/control_groups.c tests/support/twins_*.c tests/kernel/test_twins.c \
    tests/kernel/ggml_stand_ins.c; do
    printf '%s\0-o\0%s\0' "$source" "$out/$(echo "$source" | tr / _).o"
done | xargs -0 -n 3 -P "$2" $compiler -c -std=c11 -O2 -D_GNU_SOURCE -fno-math-errno -fopenmp-simd -ffunction-sections \
    -Wall -Wextra -Werror -Iinclude -Isrc -Itests -idirafter "$1/ggml-headers"
$compiler -static -Wl,--gc-sections "$out"/*.o -lm -o "$out/twins"
qemu-aarch64 "$out/twins"
