"""`snug compare` beside stock llama-perplexity: agreement, scored positions per second, and peak memory."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import common

ROW_LENGTH = 512


class Files:
    """The model, a preset of it, the text, and llama-perplexity's base file for its first chunks."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.model = common.as_gguf(options, options.model)
        self.text: Path = options.corpora / "wikitext-2-raw/wiki.test.raw"
        self.candidate: Path = options.work / f"{self.model.stem}-{options.preset}.gguf"
        self.base: Path = options.work / f"{self.model.stem}-{options.chunks}.kld"
        if not self.candidate.exists():
            common.run(options.tools / "llama-quantize", self.model, self.candidate, options.preset)

    def perplexity(self, model: Path, *words: object) -> common.Ran:
        tool = self.options.tools / "llama-perplexity"
        shape = ("-c", ROW_LENGTH, "-t", self.options.threads)
        return common.run(tool, "-m", model, *shape, "--kl-divergence-base", self.base, *words)

    def write_base(self) -> common.Ran:
        return self.perplexity(self.model, "-f", self.text, "--chunks", self.options.chunks)

    def snug_words(self, *words: object) -> list[object]:
        return [self.options.snug, *words, "-t", self.options.threads, "--json", "-q"]

    def snug(self, *words: object) -> common.Ran:
        return common.run(*self.snug_words(*words))

    def capture(self, tokens: int, row_length: int = ROW_LENGTH) -> tuple[Path, common.Ran]:
        path: Path = self.options.work / "compare.ref"
        rows = ("--text", self.text, "--tokens", tokens, "-c", row_length)
        return path, self.snug("capture", self.model, *rows, "-o", path, "--force")


def agreement(files: Files) -> None:
    def scored(*words: str) -> Any:
        return files.snug("compare", files.base, files.candidate, *words).json()["candidates"][0]

    def show(name: str, found: Any, against: str, kld: float, top1: float) -> None:
        mean = found["kld"]["mean"]
        off = f"{mean / kld - 1:+.2%}, {found['top1'] / top1 - 1:+.2%} against {against}"
        print(f"{name:<32}KLD {mean:.6f}  top-1 {found['top1']:.5f}  {off}", flush=True)

    files.write_base()
    stock = files.perplexity(files.candidate, "--kl-divergence")
    kld, top1 = stock.number("Mean    KLD:"), stock.number("Same top p:") / 100
    print(f"{'llama-perplexity':<32}KLD {kld:.6f}  top-1 {top1:.5f}", flush=True)
    show("--engine --activations float", scored("--engine", "--activations", "float"), "the tool", kld, top1)
    show("--activations float", scored("--activations", "float"), "the tool", kld, top1)
    engine = scored("--engine")
    show("--engine", engine, "the tool", kld, top1)
    show("default", scored(), "--engine", engine["kld"]["mean"], engine["top1"])


def speed(files: Files) -> None:
    """Both tools read the same number of tokens, and each run is timed from start to exit."""

    def show(name: str, positions: int, seconds: float, stock_seconds: float) -> None:
        rate, stock_rate = positions / seconds, stock_positions / stock_seconds
        print(f"{name:<40}{rate:7.1f} against {stock_rate:6.1f} positions/s: {rate / stock_rate:.2f} times", flush=True)

    tokens = files.options.chunks * ROW_LENGTH
    stock_positions = files.options.chunks * (ROW_LENGTH // 2 - 1)
    stock_base = files.write_base()
    stock = files.perplexity(files.candidate, "--kl-divergence")
    reference, captured = files.capture(tokens)
    compared = files.snug("compare", reference, files.candidate)
    show("a candidate against a stored reference", compared.json()["positions"], compared.seconds, stock.seconds)
    show("storing the reference", captured.json()["positions"], captured.seconds, stock_base.seconds)
    both = files.snug("compare", files.model, files.candidate, "--text", files.text, "--tokens", tokens)
    show("from two models and a text", both.json()["positions"], both.seconds, stock_base.seconds + stock.seconds)
    same = files.snug("compare", files.base, files.candidate)
    show("the tool's own base file and positions", same.json()["positions"], same.seconds, stock.seconds)


def peak_mib(words: list[object]) -> float:
    child = subprocess.Popen([str(word) for word in words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{words} failed")
    return usage.ru_maxrss / 1024


def memory(files: Files) -> None:
    tokens = files.options.chunks * ROW_LENGTH
    for count, row_length in ((tokens, ROW_LENGTH), (3 * tokens, ROW_LENGTH), (tokens, 4 * ROW_LENGTH)):
        reference, _ = files.capture(count, row_length)
        peak = peak_mib(files.snug_words("compare", reference, files.candidate))
        print(f"{count:7} tokens in rows of {row_length:5}: peak {peak:.0f} MiB", flush=True)


def main() -> None:
    parts = {"agreement": agreement, "speed": speed, "memory": memory}
    flags = common.parser(__doc__)
    flags.add_argument("part", choices=parts)
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--preset", default="Q4_K_M")
    flags.add_argument("--chunks", type=int, default=16, help="of 512 tokens")
    options = flags.parse_args()
    print(common.machine())
    parts[options.part](Files(options))


if __name__ == "__main__":
    main()
