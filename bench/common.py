"""What the benchmark scripts share: flags, running and timing tools, and the baseline's calibration text."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--snug", type=Path, default=ROOT / "build/snug")
    flags.add_argument("--tools", type=Path, default=ROOT / "build/env/bin", help="folder of llama.cpp's tools")
    flags.add_argument("--corpora", type=Path, default=ROOT.parent / "shared/corpora")
    flags.add_argument("--work", type=Path, default=ROOT / "build/bench-work", help="keeps files between runs")
    flags.add_argument("--device", default="cpu", help="a GPU, such as CUDA0, for speed.py and compare.py")
    flags.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    return flags


def require_native_tools(options: argparse.Namespace) -> None:
    """BLAS multiplies prompts in floats, which hides what a file does in the quantized kernels."""
    if "BLAS" in run(options.tools / "llama-perplexity", "--list-devices").out:
        sys.exit(f"the llama.cpp in {options.tools} uses BLAS; name a native build without it in --tools")


def stock_device(options: argparse.Namespace) -> tuple[object, ...]:
    return ("-dev", "none") if options.device == "cpu" else ("-dev", options.device, "-ngl", 999)


@dataclass
class Ran:
    out: str
    err: str
    seconds: float

    def json(self) -> Any:
        return json.loads(self.out)

    def number(self, label: str) -> float:
        """The number that follows `label` in what the tool printed."""
        found = re.search(re.escape(label) + r"\s*(-?[0-9.]+)", self.out + self.err)
        if not found:
            sys.exit(f"no '{label}' in:\n{(self.out + self.err)[-2000:]}")
        return float(found[1])


def run(*words: object, allowed: tuple[int, ...] = (0,)) -> Ran:
    """Runs and times a command. Any other exit status ends the benchmark."""
    command = [str(word) for word in words]
    started = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode not in allowed:
        sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return Ran(done.stdout, done.stderr, time.monotonic() - started)


def as_gguf(options: argparse.Namespace, source: str) -> Path:
    """A GGUF as it is; a hub name or a checkpoint folder through `snug import`."""
    options.work.mkdir(parents=True, exist_ok=True)
    if source.endswith(".gguf"):
        return Path(source)
    path: Path = options.work / f"{Path(source).name}.gguf"
    if not path.exists():
        run(options.snug, "import", source, "-o", path)
    return path


def json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def interleave(sources: list[str], piece: int, rounds: int) -> str:
    """Pieces of `piece` characters from each source in turn, spread evenly over each."""
    starts = [range(0, len(source), max(piece, len(source) // rounds)) for source in sources]
    return "\n\n".join(
        source[start[turn] : start[turn] + piece]
        for turn in range(rounds)
        for source, start in zip(sources, starts, strict=True)
        if turn < len(start)
    )


def baseline_calibration(options: argparse.Namespace) -> Path:
    """Encyclopedia, word problems, code and tool calls, mixed: about 50,000 tokens."""
    corpora = options.corpora
    wiki = (corpora / "wikitext-2-raw/wiki.valid.raw").read_text()
    problems = "\n\n".join(f"{row['question']}\n{row['answer']}" for row in json_lines(corpora / "gsm8k/test.jsonl"))
    programs = json_lines(corpora / "humaneval/HumanEval.jsonl")
    code = "\n".join(row["prompt"] + row["canonical_solution"] for row in programs)
    calls = (corpora / "bfcl/BFCL_v4_multiple.json").read_text()
    half = len(wiki) // 2
    path: Path = options.work / "baseline-calibration.txt"
    options.work.mkdir(parents=True, exist_ok=True)
    path.write_text(interleave([wiki[:half], problems, code, wiki[half:], calls], piece=1800, rounds=20))
    return path


def machine() -> str:
    found = re.search(r"model name\s*:\s*(.*)", Path("/proc/cpuinfo").read_text())
    return f"{found[1] if found else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
