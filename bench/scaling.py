"""Sets what `snug fit --estimate` says beside the time, disk and memory that the fit then takes.

A model is a GGUF, a hub name, or SHAPE:LAYERS[:EXPERTS[:VOCABULARY]] for random weights with a large model's widths.
A SHAPE alone is the whole model without weights, which is only estimated. Without a model, it takes one and two
layers of the 70B, 235B and 671B widths. Flags after `--` go to `fit`; shapes with layers get few tokens by default.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import common
import random_model

TOLERANCE = 0.25
# A true vocabulary would outweigh two layers. The widest H and its factor take as much with few tokens as with many.
SMALL_VOCABULARY = 4096
FEW_TOKENS = ["--tokens", "1024", "--held-out-tokens", "256", "--answers", "0"]


@dataclasses.dataclass
class Measured:
    seconds: float
    memory: int
    disk: int
    result: Any


def model_path(options: argparse.Namespace, name: str, folder: Path) -> Path:
    kind, *counts = name.split(":")
    if kind not in random_model.SHAPES:
        return common.as_gguf(options, name)
    path = folder / "model.gguf"
    random_model.write(path, random_model.shape_named(name), with_weights=bool(counts) and not options.plan)
    return path


def disk_bytes(folder: Path, process: int) -> int:
    """Of the files in it, and of those without a name that the process has open there."""
    paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    for link in Path(f"/proc/{process}/fd").glob("*"):
        with contextlib.suppress(OSError):
            paths += [link] if link.readlink().is_relative_to(folder) else []
    sizes = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            sizes[status.st_ino] = 512 * status.st_blocks
    return sum(sizes.values())


def measure(words: list[object], folder: Path, threads: int) -> Measured:
    """One thread's time is that on the CPU, so that other work does not count. The disk is sampled ten times a second."""
    started, disk = time.monotonic(), 0
    with (folder / "result.json").open("w") as out:
        child = subprocess.Popen([str(word) for word in words], stdout=out)
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        disk = max(disk, disk_bytes(folder / "work", child.pid))
        time.sleep(0.1)
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    if child.returncode != 0:
        sys.exit(f"fit exited with {child.returncode}")
    usage = ended[2]
    seconds = usage.ru_utime + usage.ru_stime if threads == 1 else time.monotonic() - started
    result = json.loads((folder / "result.json").read_text())
    return Measured(seconds, result["peak_memory_bytes"], disk, result)


def run_case(options: argparse.Namespace, name: str, model: Path, keep: str, folder: Path) -> bool:
    """Prints a row, and says whether the estimate held."""
    is_cut_short = ":" in name and name.split(":")[0] in random_model.SHAPES
    words = [options.snug, "fit", model, "--bpw", options.bpw, "-t", options.threads, "--json", "-q"]
    # As in a long run, checkpoints are saved. By default a short one saves them only on a busy machine.
    words += ["--checkpoint-every", "0.1"] if is_cut_short else []
    words += options.fit_flags or (FEW_TOKENS if is_cut_short else [])
    words += ["--work", folder / "work", "-o", folder / "out.gguf", *(["--keep", keep] if keep != "auto" else [])]
    if options.memory:
        least = common.run(*words, "--estimate").json()["estimate"]["least_memory_bytes"]
        words += ["--memory", least if options.memory == "least" else options.memory]
    said = common.run(*words, "--estimate").json()["estimate"]
    stated = [said["seconds"], said["work_bytes"] / 1e9, said["memory_bytes"] / 1e9]
    lead = f"| {name} | {said['keep']} | {said['least_memory_bytes'] / 1e9:.2f} | "
    if options.plan or name in random_model.SHAPES:
        print(lead + " | ".join(f"{figure:,.2f}" for figure in stated) + " | |", flush=True)
        return True
    ran = measure(words, folder, options.threads)
    pairs = list(zip(stated, (ran.seconds, ran.disk / 1e9, ran.memory / 1e9), strict=True))
    cells = [f"{ours:,.2f} / {real:,.2f} ({ours / real - 1:+.0%})" for ours, real in pairs]
    print(lead + " | ".join(cells) + f" | {ran.result['output']['sha256'][:8]} |", flush=True)
    for phase, seconds in said["phases"].items():
        print(f"{phase}: {seconds:.1f} s estimated, {ran.result['seconds'][phase]:.1f} s by the clock", file=sys.stderr)
    return all(abs(ours / real - 1) <= TOLERANCE for ours, real in pairs)


def main() -> None:
    flags = common.parser(__doc__)
    flags.add_argument("models", nargs="*", help=f"the shapes are {', '.join(random_model.SHAPES)}")
    flags.add_argument("--experts", type=int, default=8, help="in a layer, where no model is named")
    flags.add_argument("--plan", action="store_true", help="only estimate, to see what the runs would take")
    flags.add_argument("--bpw", default="4.5")
    flags.add_argument("--keep", nargs="+", default=["auto"], choices=["auto", "all", "little"])
    flags.add_argument("--memory", help="a cap, or `least` for the one that the estimate gives")
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = flags.parse_args(sys.argv[1:own])
    options.fit_flags = sys.argv[own + 1 :]
    options.models = options.models or [
        f"{shape}:{layers}:{experts}:{SMALL_VOCABULARY}"
        for shape, experts in (("235b", options.experts), ("671b", options.experts), ("70b", 0))
        for layers in (1, 2)
    ]
    options.work.mkdir(parents=True, exist_ok=True)
    print(f"Estimated / measured, on {options.threads} of {common.machine()}:\n")
    print(
        "| model | keeps | least memory, GB | seconds | work, GB | memory, GB | file |\n|---|---|---|---|---|---|---|"
    )
    held = True
    for name in options.models:
        with tempfile.TemporaryDirectory(dir=options.work.resolve()) as home:
            model = model_path(options, name, Path(home))
            for keep in options.keep:
                with tempfile.TemporaryDirectory(dir=home) as folder:
                    held &= run_case(options, name, model, keep, Path(folder))
    sys.exit(0 if held else f"An estimate was off by more than {TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
