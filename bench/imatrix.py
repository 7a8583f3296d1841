"""Times `snug imatrix make` against llama-imatrix on the same rows, and compares what they find. Target: 3 times as fast."""

import array
import json
import statistics
import struct
import sys
from pathlib import Path

import common

ROW = 512


def read_means(path: Path) -> dict[str, list[float]]:
    """Of a matrix in the .dat layout."""
    means = {}
    with path.open("rb") as file:
        for _ in range(struct.unpack("<i", file.read(4))[0]):
            name = file.read(struct.unpack("<i", file.read(4))[0]).decode()
            calls, count = struct.unpack("<ii", file.read(8))
            means[name] = [value / calls for value in array.array("f", file.read(4 * count))]
    return means


def differences(ours: Path, theirs: Path) -> list[float]:
    a, b = read_means(ours), read_means(theirs)
    if a.keys() != b.keys():
        sys.exit(f"the entries differ: {sorted(a.keys() ^ b.keys())}")
    return sorted(abs(x - y) / y for name in a for x, y in zip(a[name], b[name], strict=True) if y)


def write_rows(tools: Path, model: Path, text: Path, rows: int, path: Path) -> None:
    """The chunks that llama-imatrix cuts: where a model has a BOS, it replaces the first token of each."""
    tokenize = (tools / "llama-tokenize", "-m", model, "-f", text, "--ids", "--no-escape", "--no-parse-special")
    ids = json.loads(common.run(*tokenize).out)
    bos = ids[: len(ids) - len(json.loads(common.run(*tokenize, "--no-bos").out))]
    if len(ids) < rows * ROW:
        sys.exit(f"{text} has only {len(ids)} tokens")
    chunks = (bos + ids[start + len(bos) : start + ROW] for start in range(0, rows * ROW, ROW))
    path.write_text("".join(json.dumps({"tokens": chunk}) + "\n" for chunk in chunks))


def main() -> None:
    flags = common.parser(__doc__)
    flags.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--tokens", type=int, default=16384)
    flags.add_argument("--repeats", type=int, default=1)
    flags.add_argument("--exact", action="store_true", help="give llama-imatrix an F32 cache and plain attention")
    options = flags.parse_args()
    model, text = (common.as_gguf(options, options.model), common.baseline_calibration(options))
    rows = max(2, options.tokens // ROW)
    tokens, ours, theirs = (options.work / name for name in ("imatrix-rows.jsonl", "snug.dat", "stock.dat"))
    write_rows(options.tools, model, text, rows, tokens)

    stock = [options.tools / "llama-imatrix", "-m", model, "-f", text, "-o", theirs, "--output-format", "dat"]
    stock += ["-c", ROW, "--chunks", rows, "--no-ppl", "-t", options.threads]
    stock += ["-fa", "off", "-ctk", "f32", "-ctv", "f32"] if options.exact else []
    snug = [options.snug, "imatrix", "make", model, "-f", tokens, "-o", ours, "--force", "-t", options.threads]
    turns = [(common.run(*stock).seconds, common.run(*snug).seconds) for _ in range(options.repeats)]
    stock_seconds, snug_seconds = (statistics.median(seconds) for seconds in zip(*turns, strict=True))

    apart = differences(ours, theirs)
    print(f"{model.name}, {rows * ROW} tokens, {common.machine()}")
    print(
        f"llama-imatrix {stock_seconds:.1f} s, snug {snug_seconds:.1f} s: {stock_seconds / snug_seconds:.2f} times as fast"
    )
    within = sum(value <= 0.01 for value in apart) / len(apart)
    print(
        f"{len(apart)} values differ by a median of {statistics.median(apart):.4%} and at most {apart[-1]:.4%}; {within:.3%} are within 1%"
    )


if __name__ == "__main__":
    main()
