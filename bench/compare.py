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
        shape = ("-c", ROW_LENGTH, "-t", self.options.threads, *common.stock_device(self.options))
        return common.run(tool, "-m", model, *shape, "--kl-divergence-base", self.base, *words)

    def write_base(self) -> common.Ran:
        return self.perplexity(self.model, "-f", self.text, "--chunks", self.options.chunks)

    def snug_words(self, *words: object) -> list[object]:
        return [self.options.snug, *words, "-t", self.options.threads, "--device", self.options.device, "--json", "-q"]

    def snug(self, *words: object) -> common.Ran:
        return common.run(*self.snug_words(*words))

    def capture(self, tokens: int, row_length: int = ROW_LENGTH) -> tuple[Path, common.Ran]:
        path: Path = self.options.work / "compare.ref"
        rows = ("--text", self.text, "--tokens", tokens, "-c", row_length)
        return path, self.snug("capture", self.model, *rows, "-o", path, "--force")


def agreement(files: Files) -> None:
    def scored(*words: str) -> Any:
        return files.snug("compare", files.base, files.candidate, *words).json()["candidates"][0]

    def show(name: str, found: Any, kld: float, top1: float) -> None:
        mean = found["kld"]["mean"]
        off = f"{mean / kld - 1:+.2%}, {found['top1'] / top1 - 1:+.2%} against the tool"
        print(f"{name:<32}KLD {mean:.6f}  top-1 {found['top1']:.5f}  {off}", flush=True)

    common.require_native_tools(files.options)
    files.write_base()
    stock = files.perplexity(files.candidate, "--kl-divergence")
    kld, top1 = stock.number("Mean    KLD:"), stock.number("Same top p:") / 100
    print(f"{'llama-perplexity':<32}KLD {kld:.6f}  top-1 {top1:.5f}", flush=True)
    for words in (("--engine",), (), ("--activations", "float")):
        show(" ".join(words) or "default", scored(*words), kld, top1)


def show_speed(name: str, ran: common.Ran, stock_rate: float) -> None:
    rate = ran.json()["positions"] / ran.seconds
    print(f"{name:<40}{rate:7.1f} against {stock_rate:6.1f} positions/s: {rate / stock_rate:.2f} times", flush=True)


def speed(files: Files) -> None:
    """Both tools read the same number of tokens, and each run is timed from start to exit."""
    tokens = files.options.chunks * ROW_LENGTH
    positions = files.options.chunks * (ROW_LENGTH // 2 - 1)
    storing = files.write_base().seconds
    scoring = files.perplexity(files.candidate, "--kl-divergence").seconds
    reference, captured = files.capture(tokens)
    compared = files.snug("compare", reference, files.candidate)
    show_speed("a candidate against a stored reference", compared, positions / scoring)
    show_speed("storing the reference", captured, positions / storing)
    both = files.snug("compare", files.model, files.candidate, "--text", files.text, "--tokens", tokens)
    show_speed("from two models and a text", both, positions / (storing + scoring))
    same = files.snug("compare", files.base, files.candidate)
    show_speed("the tool's own base file and positions", same, positions / scoring)


def experts(files: Files) -> None:
    """The stock tool is so slow on experts that it scores one chunk, from a base file that snug writes."""
    rows = ("--text", files.text, "--tokens", ROW_LENGTH)
    files.snug("capture", files.model, *rows, "--format", "llama-perplexity", "-o", files.base, "--force")
    stock = files.perplexity(files.candidate, "--kl-divergence", "--no-warmup")
    print(f"llama-perplexity: KLD {stock.number('Mean    KLD:'):.6f}")
    stock_rate = (ROW_LENGTH // 2 - 1) / stock.seconds
    same = files.snug("compare", files.base, files.candidate)
    print(f"snug:             KLD {same.json()['candidates'][0]['kld']['mean']:.6f}")
    show_speed("the same base file and positions", same, stock_rate)
    reference, _ = files.capture(files.options.chunks * ROW_LENGTH)
    show_speed("a candidate against a stored reference", files.snug("compare", reference, files.candidate), stock_rate)


def peak_megabytes(words: list[object]) -> float:
    child = subprocess.Popen([str(word) for word in words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{words} failed")
    return usage.ru_maxrss * 1024 / 1e6


def memory(files: Files) -> None:
    """Rows are replayed in batches of 8,192 tokens, so a smaller panel than that needs less."""
    tokens = files.options.chunks * ROW_LENGTH
    cap = ("--memory", files.options.memory) if files.options.memory else ()
    reference = files.options.work / "compare.ref"
    for count, row_length in ((tokens, ROW_LENGTH), (3 * tokens, ROW_LENGTH), (tokens, 4 * ROW_LENGTH)):
        rows = ("--text", files.text, "--tokens", count, "-c", row_length)
        captured = peak_megabytes(files.snug_words("capture", files.model, *rows, "-o", reference, "--force", *cap))
        compared = peak_megabytes(files.snug_words("compare", reference, files.candidate, *cap))
        print(f"{count:7} tokens in rows of {row_length:5}: capture {captured:.0f} MB, compare {compared:.0f} MB")


def main() -> None:
    parts = {"agreement": agreement, "speed": speed, "experts": experts, "memory": memory}
    flags = common.parser(__doc__)
    flags.add_argument("part", choices=parts)
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--preset", default="Q4_K_M")
    flags.add_argument("--chunks", type=int, default=16, help="of 512 tokens")
    flags.add_argument("--memory", help="a cap for the memory part")
    options = flags.parse_args()
    print(common.machine())
    parts[options.part](Files(options))


if __name__ == "__main__":
    main()
