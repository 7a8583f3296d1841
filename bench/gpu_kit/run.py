"""Tests and times snug on this machine's GPU and cores, and writes one file to send back.

The exit status is 0 if every step ran to its end and passed. Flags after `--` go to each fit.
"""

import argparse
import json
import os
import platform
import re
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import steps
import summary
from steps import KIT, Bench, Case, Record
from timed import DONE, NOT_RUN

STOP_EARLY = ("--dry-run",)
# Each of 16 cores needs a row of its own. Experts' blocks are all alike, so four tell as much as 48.
REAL = {
    "fit_8b": Case("8b:32", 32768),
    "cpu_scaling": Case("1b:1:0:4096", 2048, 128, ("--held-out-tokens", "2048")),
    "calibration_1b": Case("1b:16", 32768, flags=STOP_EARLY),
    "calibration_experts": Case("30b:4", 32768, flags=STOP_EARLY),
}
SMALL = {
    "fit_small": Case("small:2", 256, 64, ("--held-out-tokens", "128"), bits=7),
    "cpu_scaling": Case("small:1", 256, 64, ("--held-out-tokens", "128"), bits=7),
    "calibration_experts": Case("small:1:4", 256, 64, STOP_EARLY, bits=7),
}
# The most of the whole time that a step may take. A fit of the 8B shapes gets a little over five minutes.
SHARES = {"gpu": 0.15, "tests": 0.25, "fit_8b": 0.68, "cpu_scaling": 0.25, "calibration_1b": 0.1}
USUAL_SECONDS = 460


def parse() -> argparse.Namespace:
    flags = argparse.ArgumentParser(prog="run", description=__doc__)
    flags.add_argument("-o", "--output", type=Path, default=Path("snug-gpu-result.json"))
    flags.add_argument("--work", type=Path, default=KIT, help="a folder with 45 GB free (default: the kit's)")
    flags.add_argument("--device", help="as llama.cpp names it (default: the first GPU)")
    flags.add_argument("--seconds", type=float, default=USUAL_SECONDS, help="for all steps (default: %(default)s)")
    flags.add_argument(
        "--only", nargs="+", choices=["tests", *(REAL | SMALL)], help="these steps, which share the time"
    )
    flags.add_argument("--small", action="store_true", help="try the kit on tiny models, even on a software device")
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = flags.parse_args(sys.argv[1:own])
    options.fit_flags = sys.argv[own + 1 :]
    if unknown := set(options.only or ()) - {"tests", *(SMALL if options.small else REAL)}:
        flags.error(f"{', '.join(unknown)} is no step {'with' if options.small else 'without'} --small")
    return options


def describe_machine(work: Path) -> Record:
    """Nothing here names the machine or its user."""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return {
        "processor": facts.get("model name"),
        "usable_threads": len(os.sched_getaffinity(0)),
        "threads_of_a_core": int(facts.get("siblings", 1)) // int(facts.get("cpu cores", 1)),
        "extensions": [name for name in facts.get("flags", "").split() if name.startswith(("avx", "amx"))],
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "free_disk_bytes": shutil.disk_usage(work).free,
        "load": os.getloadavg()[0],
        "system": platform.platform(),
    }


def save(result: Record, path: Path, work: Path) -> None:
    text = json.dumps(result, indent=1, ensure_ascii=False)
    for private, name in ((work, "WORK"), (KIT, "KIT"), (sys.executable, "python3")):
        text = text.replace(str(private), name)
    path.write_text(text + "\n", encoding="utf-8")


def run_steps(options: argparse.Namespace, bench: Bench) -> bool:
    """The steps go by importance, and the result is saved after each."""
    end = time.monotonic() + options.seconds
    cases = SMALL if options.small else REAL
    names = ["gpu", *(name for name in ("tests", *cases) if name in (options.only or [name]))]
    done: Record = {name: {"status": NOT_RUN, "reason": "the kit was stopped"} for name in names}
    result = {"schema": "snug.gpu_kit/1", "revision": (KIT / "revision").read_text().strip(), "small": options.small}
    result |= {"machine": describe_machine(bench.work), "steps": done}
    save(result, options.output, bench.work)
    for name in names:
        share = 1 if options.only or options.small else SHARES.get(name, 1)
        deadline = min(time.monotonic() + share * options.seconds, end)
        if name == "gpu":
            done[name] = steps.timed_step(steps.find_gpu, bench, deadline, options.device, options.small)
        elif name == "cpu_scaling":
            done[name] = steps.timed_step(steps.scale_on_cpu, bench, deadline, cases[name])
        elif not bench.gpu:
            done[name] = {"status": NOT_RUN, "reason": "there is no GPU"}
        elif name == "tests":
            shapes = [cases[later].shape for later in names if later in cases]
            done[name] = steps.timed_step(steps.run_tests, bench, deadline, shapes, end)
        else:
            done[name] = steps.timed_step(steps.fit_on_gpu, bench, deadline, cases[name])
        print(summary.describe(name, done[name]), flush=True)
        save(result, options.output, bench.work)
    return all(step["status"] == DONE for step in done.values())


def main() -> None:
    options = parse()
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        with tempfile.TemporaryDirectory(prefix="work-", dir=options.work.resolve()) as work:
            bench = Bench(Path(work), options.fit_flags)
            try:
                passed = run_steps(options, bench)
            finally:
                for command in bench.commands:
                    command.stop()
    except OSError as error:
        sys.exit(f"run: {error}")
    print(f"Please send back {options.output}.")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
