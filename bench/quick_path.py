"""What `fit --imatrix` gives up, and whether a vocabulary sweep helps: KLD on the built-in held-out text, at one size.

Every file is calibrated on the built-in text. Files are kept in --work, and made again only if they are missing.
"""

import argparse
from pathlib import Path

from common import as_gguf, machine, parser, run


def make_files(options: argparse.Namespace, model: Path, swept: bool, like: Path | None) -> dict[str, Path]:
    """By how each was made. The first is the preset."""
    sweep, label = (["--vocab-sweep"], ", swept") if swept else ([], "")
    stem = options.work / f"{model.stem}{'-swept' if swept else ''}"
    matrix = Path(f"{stem}.snug-imatrix.gguf")
    preset, quick, full = (Path(f"{stem}-{options.preset}-{way}.gguf") for way in ("stock", "quick", "full"))
    threads = ["-t", options.threads]
    fit = [options.snug, "fit", model, "--like", like or preset, "--held-out-tokens", 128, *threads]
    commands = {
        matrix: [options.snug, "imatrix", "make", model, *sweep, *threads, "-o", matrix],
        preset: [options.tools / "llama-quantize", "--imatrix", matrix, model, preset, options.preset, options.threads],
        quick: [*fit, "--imatrix", matrix, "-o", quick],
        full: [*fit, *sweep, "--work", options.work / "fit", "-o", full],
    }
    for path, command in commands.items():
        if not path.exists():
            run(*command)
    return {f"llama-quantize{label}": preset, f"fit --imatrix{label}": quick, f"fit{label}": full}


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--preset", default="IQ4_XS")
    flags.add_argument("--tokens", type=int, default=8192, help="of held-out text")
    flags.add_argument("--no-sweep", action="store_true")
    options = flags.parse_args()
    model = as_gguf(options, options.model)
    files = make_files(options, model, swept=False, like=None)
    if not options.no_sweep:
        files |= make_files(options, model, swept=True, like=files["llama-quantize"])

    rows = ["--tokens", options.tokens, "-t", options.threads]
    scored = run(options.snug, "compare", model, *files.values(), *rows, "--json")
    (options.work / "quick-path.json").write_text(scored.out)
    candidates = scored.json()["candidates"]
    print(f"{model.name} at the size of {options.preset}, {machine()}\n")
    print("| made by | MB | mean KLD | 95% interval | over the preset's |\n" + "|---" * 5 + "|")
    for (way, path), candidate in zip(files.items(), candidates, strict=True):
        kld = candidate["kld"]
        interval = "{:.4f} to {:.4f}".format(*kld["ci95"]) if kld["ci95"] else ""
        ratio = kld["mean"] / candidates[0]["kld"]["mean"]
        print(f"| {way} | {path.stat().st_size / 1e6:.1f} | {kld['mean']:.4f} | {interval} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
