"""Time, memory and disk of `snug fit` against parameters and against tokens, and a projection to larger models."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import common

PHASES = ("calibrating", "pricing", "rounding_and_proof")
ROW_LENGTH = 512
HELD_OUT_TOKENS = 8192
# What a weight's search for scales costs, in operations, and how many types are priced: as in fit/estimate.c.
ROUNDING_OPERATIONS, PRICING_OPERATIONS, PRICED_TYPES = 4500, 6000, 20
PROCESS_BYTES = 200e6


@dataclass
class Shape:
    """A decoder with plain attention and gated units. A dense one has one expert."""

    name: str
    layers: int
    width: int
    queries: int
    keys: int
    hidden: int
    vocabulary: int
    tables: int
    experts: int = 1
    used: int = 1

    def sites(self) -> list[tuple[int, list[int], int, int]]:
        """For each input of a layer: columns, the rows of each weight on it, matrices, and how many a token meets."""
        return [
            (self.width, [self.queries, self.keys, self.keys], 1, 1),
            (self.queries, [self.width], 1, 1),
            (self.width, [self.hidden, self.hidden], self.experts, self.used),
            (self.hidden, [self.width], self.experts, self.used),
        ]

    def layer_weights(self) -> int:
        return sum(columns * sum(rows) * matrices for columns, rows, matrices, _ in self.sites())

    def parameters(self) -> int:
        return self.layers * self.layer_weights() + self.tables * self.vocabulary * self.width

    def layer_sums(self) -> int:
        """The floats of a layer's H and G."""
        return sum(
            matrices * (columns**2 + sum(r * r for r in rows if matrices == 1 and r <= min(self.width, 4096)))
            for columns, rows, matrices, _ in self.sites()
        )

    def operations(self, tokens: int) -> dict[str, float]:
        head = 2.0 * self.vocabulary * self.width
        forward = sums = factoring = pricing = 0.0
        rounding = self.tables * head / 2 * (ROUNDING_OPERATIONS + self.width)
        for columns, rows, matrices, met in self.sites():
            count = self.layers * matrices
            forward += self.layers * met * 2 * columns * sum(rows)
            sums += self.layers * met * columns**2
            factoring += count * columns**3
            sampled = len(rows) * (64 if matrices == 1 else 32)
            pricing += count * sampled * columns * PRICED_TYPES * (PRICING_OPERATIONS + columns)
            rounding += count * sum(rows) * columns * (ROUNDING_OPERATIONS + columns)
        proof = 2 * HELD_OUT_TOKENS * (forward + head)
        counts = (tokens * (3 * forward + sums + head), factoring + pricing, factoring + rounding + proof)
        return dict(zip(PHASES, counts, strict=True))

    def least_memory(self) -> float:
        """One block at a time, on one row: the larger of calibration and the proof."""
        source_bytes = 2 * (self.tables * self.vocabulary * self.width + self.experts * self.width * self.hidden)
        row = 4 * (ROW_LENGTH * (20 * self.width + 10 * self.used * self.hidden) + 256 * self.vocabulary)
        block = max(2 * self.layer_weights() + 4 * self.layer_sums() + row, 4.6 * self.layer_weights())
        return PROCESS_BYTES + source_bytes + block

    def work_bytes(self, tokens: int, bits: float) -> float:
        """The curvature's triangles, and the more of the activations and the rounded weights."""
        return self.layers * 2 * self.layer_sums() + max(
            self.layers * 4 * tokens * self.width, self.parameters() * bits / 8
        )


# Near to the published shapes, with plain attention throughout and a shared expert counted among the others.
LARGER = [
    Shape("8B, as Llama 3.1", 32, 4096, 4096, 1024, 14336, 128256, 2),
    Shape("30B-A3B, as Qwen3", 48, 2048, 4096, 512, 768, 151936, 2, experts=128, used=8),
    Shape("284B-A13B, as DeepSeek V4 Flash", 43, 4096, 8192, 4096, 2048, 129280, 2, experts=257, used=7),
]


def shape_of(options: argparse.Namespace, model: Path) -> Shape:
    """Of a dense model."""
    found = common.run(options.snug, "inspect", model, "--json").json()
    facts, weights = found["model"], {kind["kind"]: kind["weights"] for kind in found["kinds"]}
    if "ffn_down" not in weights or "attn_q" not in weights:
        sys.exit(f"{model} is not a plain dense model")
    width = weights["token_embd"] // facts["vocabulary"]
    queries, keys, hidden = (weights[kind] // facts["layers"] // width for kind in ("attn_q", "attn_k", "ffn_down"))
    return Shape(model.stem, facts["layers"], width, queries, keys, hidden, facts["vocabulary"], 2 - facts["tied"])


@dataclass
class Point:
    shape: Shape
    tokens: int
    seconds: float
    memory: int
    disk: int
    result: Any


def folder_bytes(folder: Path) -> int:
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += 512 * Path(root, name).stat().st_blocks
    return total


def measure(options: argparse.Namespace, model: Path, tokens: int) -> Point:
    """Peak memory is the kernel's figure for the process; the work folder is sampled five times a second."""
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        folder = Path(name)
        words = [options.snug, "fit", model, "--bpw", options.bpw, "--tokens", tokens, "--memory", options.memory]
        words += ["-t", options.threads, "--work", folder / "work", "--json"]
        words += ["-o", options.work / f"{model.stem}-scaling.gguf", "--force"]
        started, disk = time.monotonic(), 0
        with (folder / "result.json").open("w") as out:
            child = subprocess.Popen([str(word) for word in words], stdout=out)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            disk = max(disk, folder_bytes(folder / "work"))
            time.sleep(0.2)
        seconds = time.monotonic() - started
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        if child.returncode != 0:
            sys.exit(f"fit of {model} exited with {child.returncode}")
        result = json.loads((folder / "result.json").read_text())
    return Point(shape_of(options, model), tokens, seconds, 1024 * ended[2].ru_maxrss, disk, result)


def projected_seconds(shape: Shape, tokens: int, basis: Point) -> float:
    """Each phase at the speed that it reached on `basis`."""
    ours, theirs = shape.operations(tokens), basis.shape.operations(basis.tokens)
    return float(sum(basis.result["seconds"][phase] * ours[phase] / theirs[phase] for phase in PHASES))


def print_measured(options: argparse.Namespace, points: list[Point], basis: Point) -> None:
    print(f"Measured at {options.bpw} bits per weight under --memory {options.memory}, on {common.machine()}:\n")
    print(
        "| model | parameters | tokens | seconds | fit's estimate | projected | peak memory | work | projected | KLD |"
    )
    print("|---|---|---|---|---|---|---|---|---|---|")
    for at in points:
        print(
            f"| {at.shape.name} | {at.shape.parameters() / 1e6:,.0f}M | {at.tokens:,} | {at.seconds:,.0f}"
            f" | {at.result['estimate']['seconds']:,.0f} | {projected_seconds(at.shape, at.tokens, basis):,.0f}"
            f" | {at.memory / 1e9:.2f} GB | {at.disk / 1e9:.2f} GB"
            f" | {at.shape.work_bytes(at.tokens, options.bpw) / 1e9:.2f} GB | {at.result['held_out']['kld']['mean']:.4f} |"
        )


def print_projection(options: argparse.Namespace, basis: Point) -> None:
    tokens = 32768
    print(f"\nA projection, not a measurement: {tokens:,} tokens, at the speeds of {basis.shape.name} above.\n")
    print("| model | hours | least memory | work | output |\n|---|---|---|---|---|")
    for shape in LARGER:
        print(
            f"| {shape.name} | {projected_seconds(shape, tokens, basis) / 3600:,.1f} | {shape.least_memory() / 1e9:,.1f} GB"
            f" | {shape.work_bytes(tokens, options.bpw) / 1e9:,.0f} GB | {shape.parameters() * options.bpw / 8e9:,.0f} GB |"
        )


def main() -> None:
    flags = common.parser(__doc__)
    default_models = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "1.7B")]
    flags.add_argument("models", nargs="*", default=default_models, help="dense GGUFs or hub names, smallest first")
    flags.add_argument("--tokens", type=int, nargs="+", default=[4096, 40960], help="for the first model")
    flags.add_argument("--model-tokens", type=int, default=4096, help="for every model")
    flags.add_argument("--bpw", type=float, default=4.9)
    flags.add_argument("--memory", default="2GB")
    options = flags.parse_args()
    models = [common.as_gguf(options, source) for source in options.models]
    points = [measure(options, models[0], tokens) for tokens in sorted({*options.tokens, options.model_tokens})]
    points += [measure(options, model, options.model_tokens) for model in models[1:]]
    print_measured(options, points, points[-1])
    print_projection(options, points[-1])


if __name__ == "__main__":
    main()
