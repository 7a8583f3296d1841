"""Usage: test-darwin.py BUILD ZIG JOBS. Checks that the library and the command compile for macOS on Apple silicon.

ZIG is the folder of the ziglang package, which has clang and macOS's headers. Each file keeps the definitions and
warnings of its build here. Only syntax and types are checked, which is several times as quick as making object code.
"""

import json
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGETS = ("objects", "guard", "simd_avx2", "simd_neon", "snug", "snug-mpi", "examples")
FILES_AT_ONCE = 16


def portable_flags(command: str) -> tuple[str, ...]:
    """Other libraries' headers come last, so that none of this machine's hides one of macOS."""
    words = shlex.split(command)
    folders = [f"-idirafter{folder}" for flag, folder in pairwise(words) if flag == "-isystem"]
    return (*(word for word in words if word.startswith(("-D", "-I", "-W", "-std=", "-fopenmp"))), *folders)


def sources_by_flags(build: Path) -> dict[tuple[str, ...], list[Path]]:
    groups: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if any(f" CMakeFiles/{target}.dir/" in entry["command"] for target in TARGETS):
            is_for_linux = source.parent.parts[-2:] == ("os", "linux")
            groups[portable_flags(entry["command"])] += [] if is_for_linux else [source]
            if source.parts[-3:] == ("os", "linux", "host.c"):
                groups[portable_flags(entry["command"])] += ROOT.glob("src/os/darwin/*.c")
    return groups


def compiler(zig: Path, build: Path, source: Path) -> list[str | Path]:
    if source.suffix == ".cpp":
        return [zig / "zig", "c++", "-target", "aarch64-macos", "-c", "-o", build / "darwin-check.o"]
    headers = (f"-isystem{zig}/lib/include", f"-isystem{zig}/lib/libc/include/any-darwin-any")
    target = ("-target", "arm64-apple-macos13", "-nostdinc", *headers, "-include", f"{ROOT}/src/os/darwin/glibc.h")
    return [zig / "zig", "clang", *target, "-fsyntax-only"]


def main() -> None:
    build, zig, jobs = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    groups = sources_by_flags(build)
    commands = [
        [*compiler(zig, build, sources[0]), *flags, "-Werror", *sources[first : first + FILES_AT_ONCE]]
        for flags, sources in groups.items()
        for first in range(0, len(sources), FILES_AT_ONCE)
    ]
    with ThreadPoolExecutor(jobs) as pool:
        if any(list(pool.map(subprocess.call, commands))) or not commands:
            sys.exit("snug does not compile for macOS. A call that only Linux has belongs in src/os.")
    print(f"{sum(map(len, groups.values()))} files compile for macOS.")


if __name__ == "__main__":
    main()
