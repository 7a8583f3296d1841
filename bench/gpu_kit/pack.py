"""Usage: pack.py BUILD. Gathers the GPU kit in BUILD/snug-gpu-kit, and packs that folder beside it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
MOST_BYTES = 50_000_000
# The C library, and NVIDIA's driver and toolkit, must be those of the machine that runs the kit.
THE_MACHINES_OWN = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|cuda|cudart|cublas|cublasLt))\.so")
# NVIDIA's Vulkan driver loads these, and machines without a display often lack them.
SPARE_LIBRARIES = ("libEGL.so.1", "libGL.so.1", "libXext.so.6")
LAUNCHER = '#!/bin/sh\nexec python3 -B "$(dirname "$0")/scripts/run.py" "$@"\n'


def printed(*words: str | Path) -> str:
    return subprocess.check_output(words, text=True)


def libraries_of(programs: list[Path]) -> dict[str, Path]:
    """Where two programs differ, the earlier one's."""
    found: dict[str, Path] = {}
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", printed("ldd", *programs)):
        if not THE_MACHINES_OWN.match(name):
            found.setdefault(name, Path(path))
    return found


def spare_libraries() -> dict[str, Path]:
    spares = {name: Path(printed("cc", f"-print-file-name={name}").strip()) for name in SPARE_LIBRARIES}
    if not all(path.is_absolute() for path in spares.values()):
        sys.exit(f"The kit needs {', '.join(SPARE_LIBRARIES)}: install Debian's libegl1, libgl1 and libxext6.")
    return spares | libraries_of(list(spares.values()))


def copy_binaries(files: dict[str, Path], folder: Path) -> None:
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / name)
        # snug knows llama.cpp's libraries by their hashes.
        if not name.startswith(("libllama.", "libggml")):
            subprocess.run(["strip", "--strip-debug", folder / name], check=True)


def gather(build: Path, kit: Path) -> None:
    tests = [f"tests/device_{path.stem.removeprefix('test_')}" for path in ROOT.glob("tests/device/test_*.c")]
    programs = {name: build / name for name in ("snug", "bench/device_peak", "bench/products", *tests)}
    programs["llama-server"] = build / "llama-tools/llama-server"
    libraries = libraries_of(list(programs.values()))
    if not any(name.startswith("libggml-vulkan") for name in libraries):
        sys.exit("The kit needs a llama.cpp that links its Vulkan back end, as conda-forge's does.")
    libraries |= {name: build / "libkit_blas.so" for name in libraries if name.startswith("libmkl_rt")}
    copy_binaries(programs, kit / "bin")
    copy_binaries(libraries, kit / "lib")
    copy_binaries(spare_libraries(), kit / "lib/spare")
    (kit / "scripts").mkdir()
    for script in {*HERE.glob("*.py"), HERE.parent / "random_model.py"} - {HERE / "pack.py"}:
        shutil.copy(script, kit / "scripts")
    (kit / "run").write_text(LAUNCHER)
    (kit / "run").chmod(0o755)
    revision = subprocess.run(["git", "-C", ROOT, "describe", "--always", "--dirty"], capture_output=True, check=False)
    (kit / "revision").write_bytes(revision.stdout)


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    kit, archive = build / "snug-gpu-kit", build / "snug-gpu-kit.tar.xz"
    shutil.rmtree(kit, ignore_errors=True)
    archive.unlink(missing_ok=True)
    gather(build, kit)
    packing = ["--use-compress-program", "xz -T0 --x86 --lzma2=preset=3,dict=32MiB", "--sort=name"]
    subprocess.run(["tar", "-cf", archive, *packing, "--owner=0", "--group=0", "-C", build, kit.name], check=True)
    size = archive.stat().st_size
    if size > MOST_BYTES:
        sys.exit(f"{archive} takes {size / 1e6:.1f} MB, and the limit is {MOST_BYTES / 1e6:.0f} MB.")
    print(f"{archive} takes {size / 1e6:.1f} MB. Unpack it with tar -xf, and start {kit.name}/run.")


if __name__ == "__main__":
    main()
