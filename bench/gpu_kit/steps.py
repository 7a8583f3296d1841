"""What the kit measures. Each step returns its part of the result, and ends by the deadline that it is given."""

import dataclasses
import importlib.util
import os
import re
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timed import CUT_SHORT, DONE, FAILED, NOT_RUN, Command

KIT = Path(__file__).resolve().parent.parent
Record = dict[str, Any]
# Where containers and cloud images put NVIDIA's driver.
NVIDIA = "/usr/local/nvidia"
THREAD_COUNTS = (16, 1, 8, 4, 2)  # the most telling first
KEPT_OF_A_FIT = ("versions", "settings", "estimate", "seconds", "seconds_of_checks", "device", "peak_memory_bytes")


@dataclass(frozen=True)
class Case:
    shape: str  # as random_model.py takes it
    tokens: int
    row_length: int = 512
    flags: tuple[str, ...] = ()
    bits: float = 4.5


@dataclass
class Bench:
    """The machine, as the steps come to know it."""

    work: Path
    fit_flags: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    gpu: Record = field(default_factory=dict)
    models: dict[str, Command] = field(default_factory=dict)
    counts: dict[str, Command] = field(default_factory=dict)
    commands: list[Command] = field(default_factory=list)

    def __post_init__(self) -> None:
        libraries = filter(None, (str(KIT / "lib"), os.environ.get("LD_LIBRARY_PATH")))
        own = {"LD_LIBRARY_PATH": ":".join(libraries), "XDG_CACHE_HOME": str(self.work / "cache")}
        usual = {"PATH": os.defpath, "MESA_SHADER_CACHE_DIR": str(self.work / "shaders")}
        self.environment = usual | dict(os.environ) | own

    def start(self, deadline: float, *words: object, environment: dict[str, str] | None = None) -> Command:
        self.commands.append(Command(words, environment or self.environment, deadline))
        return self.commands[-1]

    def model_path(self, shape: str) -> Path:
        return self.work / f"{shape.replace(':', '-')}.gguf"

    def writer(self, shape: str, deadline: float) -> Command:
        """Each model is written once."""
        if shape not in self.models:
            script = KIT / "scripts/random_model.py"
            self.models[shape] = self.start(deadline, sys.executable, script, shape, self.model_path(shape))
        return self.models[shape]

    def counter(self, shape: str, deadline: float) -> Command:
        """Of the operations that calibrating the model needs. It waits for the model, and reads all of it."""
        if shape not in self.counts:
            self.writer(shape, deadline).wait()
            self.counts[shape] = self.start(deadline, KIT / "bin/bench/products", self.model_path(shape), 4)
        return self.counts[shape]


def worst(records: list[Record]) -> str:
    statuses = {record["status"] for record in records}
    return FAILED if FAILED in statuses or not statuses else statuses.pop() if len(statuses) == 1 else CUT_SHORT


def ways_to_a_gpu(environment: dict[str, str], allows_software: bool) -> list[dict[str, str]]:
    """The machine as it is; then with what a server's NVIDIA driver may lack; then Mesa's software device."""
    helped = environment | {
        "LD_LIBRARY_PATH": f"{environment['LD_LIBRARY_PATH']}:{KIT}/lib/spare:{NVIDIA}/lib64",
        "XDG_DATA_DIRS": f"{NVIDIA}/share:/usr/local/share:/usr/share",
        "__EGL_VENDOR_LIBRARY_DIRS": f"{NVIDIA}/share/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d",
        "VK_LOADER_DEBUG": "error",
    }
    return [environment, helped, *([helped | {"GGML_VK_VISIBLE_DEVICES": "0"}] if allows_software else [])]


def find_gpu(bench: Bench, deadline: float, name: str | None, allows_software: bool) -> Record:
    """The peak is ggml's or, where the machine has PyTorch, that of the card's maker: whichever is higher."""
    tries = []
    for environment in ways_to_a_gpu(bench.environment, allows_software):
        found = bench.start(deadline, KIT / "bin/bench/device_peak", *filter(None, [name]), environment=environment)
        tries.append(found.wait().record())
        if found.status == DONE:
            bench.environment, bench.gpu = environment, found.json()
            break
    if not bench.gpu:
        return {"status": worst(tries), "tries": tries}
    peaks = {"ggml": bench.gpu["peak_per_second"]}
    if importlib.util.find_spec("torch"):
        words = (sys.executable, KIT / "scripts/torch_peak.py", bench.gpu["description"])
        theirs = bench.start(deadline, *words, environment=dict(os.environ)).wait()
        tries.append(theirs.record())
        if theirs.status == DONE:
            peaks["PyTorch"] = theirs.json()["peak_per_second"]
    source = max(peaks, key=peaks.__getitem__)
    bench.gpu |= {"peak_per_second": peaks[source], "peak_by": source}
    return {"status": DONE, **bench.gpu, "peaks": peaks, "tries": tries}


def test_record(command: Command) -> Record:
    """A test that skips has not passed."""
    outcomes = re.findall(r"^\[ +(OK|FAILED|SKIPPED) +\] (\w+)$", "\n".join([command.out, *command.log]), re.MULTILINE)
    tests = {name: word.lower() for word, name in outcomes}
    record = command.record() | {"tests": tests, "printed": command.out.splitlines()}
    has_fault = set(tests.values()) - {"ok"} or (command.status == DONE and not tests)
    return record | ({"status": FAILED} if has_fault else {})


def run_tests(bench: Bench, deadline: float, shapes: list[str], end: float) -> Record:
    """They take the first Vulkan device. Nothing is timed meanwhile, so the later steps' models are made ready."""
    environment = bench.environment | {"OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0"}
    programs = sorted(KIT.glob("bin/tests/device_*"))
    running = [bench.start(deadline, program, environment=environment) for program in programs]
    for shape in shapes:
        bench.writer(shape, end)
    for counter in [bench.counter(shape, end) for shape in shapes]:
        counter.wait()
    records = {program.name: test_record(command.wait()) for program, command in zip(programs, running, strict=True)}
    return {"status": worst(list(records.values())), "programs": records}


def run_fit(bench: Bench, deadline: float, case: Case, *flags: object) -> Record:
    if (written := bench.writer(case.shape, deadline).wait()).status != DONE:
        return written.record()
    folder = bench.work / "fit"
    folder.mkdir(exist_ok=True)
    words = (
        KIT / "bin/snug",
        "fit",
        bench.model_path(case.shape),
        "--bpw",
        case.bits,
        "--json",
        "-o",
        folder / "out.gguf",
    )
    sizes = ("--tokens", case.tokens, "--row-length", case.row_length, *case.flags)
    environment = bench.environment | {"XDG_CACHE_HOME": str(folder)}
    fit = bench.start(deadline, *words, *sizes, *flags, *bench.fit_flags, environment=environment).wait()
    shutil.rmtree(folder, ignore_errors=True)
    record = fit.record() | {"phases": [dataclasses.asdict(phase) for phase in fit.phases]}
    if result := fit.json():
        record["result"] = {key: result[key] for key in KEPT_OF_A_FIT if key in result}
        record["held_out_kld"] = (result.get("held_out") or {}).get("kld", {}).get("mean")
        tokens, seconds = result["calibration"]["tokens"], result["seconds"]["calibrating"]
    else:
        tokens = case.tokens
        seconds = next(filter(None, (phase.whole_seconds() for phase in fit.phases if phase.name == "calibrating")), 0)
    calibration = {"tokens": tokens, "seconds": seconds, "from_progress": not result}
    return record | ({"calibration": calibration} if seconds else {})


def fit_on_gpu(bench: Bench, deadline: float, case: Case) -> Record:
    """Calibration's rate counts only the operations that no method could avoid."""
    counted = bench.counter(case.shape, deadline).wait()
    record = run_fit(bench, deadline, case, "--device", bench.gpu["name"])
    if counted.status != DONE:
        return record | {"status": worst([record, counted.record()]), "counting": counted.record()}
    if calibration := record.get("calibration"):
        rate = counted.json()["per_token"] * calibration["tokens"] / calibration["seconds"]
        calibration |= {"per_second": rate, "share_of_peak": rate / bench.gpu["peak_per_second"]}
    return record


def scale_on_cpu(bench: Bench, deadline: float, case: Case) -> Record:
    cores = len(os.sched_getaffinity(0))
    counts = dict.fromkeys(min(count, cores) for count in THREAD_COUNTS)
    runs = {count: run_fit(bench, deadline, case, "--device", "cpu", "-t", count) for count in counts}
    alone = runs[1].get("result", {}).get("seconds")
    for run in runs.values():
        if alone and run["status"] == DONE:
            seconds = run["result"]["seconds"]
            run["speedup"] = {"whole": runs[1]["seconds"] / run["seconds"]}
            run["speedup"] |= {phase: alone[phase] / seconds[phase] for phase in seconds if seconds[phase]}
    return {"status": worst(list(runs.values())), "threads": dict(sorted(runs.items()))}


def timed_step(step: Callable[..., Record], bench: Bench, deadline: float, *arguments: object) -> Record:
    started = time.monotonic()
    if started >= deadline:
        return {"status": NOT_RUN, "reason": "no time was left"}
    try:
        record = step(bench, deadline, *arguments)
    except Exception:  # noqa: BLE001 - the machine may be had only once, so the other steps go on
        record = {"status": FAILED, "log": traceback.format_exc().splitlines()}
    return record | {"step_seconds": round(time.monotonic() - started, 1)}
