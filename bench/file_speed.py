"""Predicted and measured rates of `snug fit`'s files, over those of llama-quantize's preset of the same size.

--tools names a native build of llama.cpp without BLAS. The files take turns, and each rate is the best of all rounds.
The KLD is judged as in fidelity.py, whose presets and logits in --work are used again.
"""

import argparse
import json
from pathlib import Path

from common import as_gguf, machine, parser, require_native_tools, run
from fidelity import Bench, add_fit_flags, add_reading_flags, usual_reading

MEASURES = ("prompt", "generation")


def best_rates(options: argparse.Namespace, files: list[Path]) -> list[dict[str, float]]:
    best = [dict.fromkeys(MEASURES, 0.0) for _ in files]
    lengths = {"prompt": ("-p", options.prompt, "-n", 0, "-r", 2), "generation": ("-p", 0, "-n", 4, "-r", 8)}
    for _ in range(options.rounds):
        for measure in MEASURES:
            for file, rates in zip(files, best, strict=True):
                flags = ("-m", file, "-t", options.bench_threads, "--no-warmup", "-o", "json", *lengths[measure])
                (row,) = run(options.tools / "llama-bench", *flags).json()
                rates[measure] = max(rates[measure], *row["samples_ts"])
    return best


def show_model(options: argparse.Namespace, source: str) -> None:
    bench = Bench(options, as_gguf(options, source), usual_reading(options))
    preset, shares, files = bench.baseline(options.preset), options.shares.split(","), []
    given = options.fit
    for share in shares:
        options.fit = given if share == "none" else f"{given} --speed {share}"
        files.append(bench.fit(options.preset, "--like", preset))
    options.fit = given
    theirs, *ours = best_rates(options, [preset, *files])
    for share, file, rates in zip(shares, files, ours, strict=True):
        speed = json.loads(file.with_suffix(".json").read_text())["speed"]
        predicted = speed["shares"][speed["cpu"]]
        cells = [f"{predicted[measure]:.2f}, {rates[measure] / theirs[measure]:.2f}" for measure in MEASURES]
        kld = bench.kld(file) / bench.kld(preset)
        print(f"| {bench.model.stem} | {speed['preset']} | {share} | {' | '.join(cells)} | {kld:.2f} |", flush=True)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("models", nargs="*", default=["ibm-granite/granite-4.0-350m"])
    flags.add_argument("--preset", default="Q4_K_M")
    flags.add_argument("--shares", default="none,0.9", help="values of --speed; none is a fit without it")
    flags.add_argument("--prompt", type=int, default=512, help="its tokens")
    flags.add_argument("--rounds", type=int, default=2)
    flags.add_argument("--bench-threads", type=int, default=1)
    add_reading_flags(flags)
    add_fit_flags(flags)
    options = flags.parse_args()
    require_native_tools(options)
    print(f"{machine()}\n\n| model | over | --speed | prompts: predicted, measured | generation | KLD |")
    print("|---" * 6 + "|")
    for source in options.models:
        show_model(options, source)


if __name__ == "__main__":
    main()
