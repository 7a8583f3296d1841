"""Whether the lead of `snug fit` over a preset holds in real use. The files are those of fidelity.py.

`prose` is the KLD on a lexicon and a manual in rows of 512 tokens, and `long` on the same text at positions past 4,096.
`chats` is the KLD on the original's own replies to MT-Bench's first turns. llama-perplexity cannot score replies alone,
so that row comes from `snug compare --engine`: build snug against the llama.cpp of --tools.

--questions adds each file's accuracy in `llama-perplexity --multiple-choice`. It names JSON Lines with `query`,
`choices` and the place `gold` of the right one, as llm-foundry keeps ARC-Easy.
"""

import argparse
import json
import math
import re
import statistics
import struct
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from common import as_gguf, json_lines, machine, parser, require_native_tools, run
from fidelity import Bench, Reading, add_fit_flags, lexicon, manual
from server import serving

ROWS = ("prose", "long", "chats")
LONG_ROW, PROSE_TOKENS, PROSE_CHARACTERS = 8192, 16384, 36000
CHATS, REPLY_TOKENS, SLOTS = 40, 192, 8
Z95 = 1.96


def write_prose(options: argparse.Namespace) -> Path:
    path: Path = options.work / "prose.txt"
    path.write_text(f"{lexicon()[:PROSE_CHARACTERS]}\n\n{manual()}")
    return path


def in_rows(text: Path, row_length: int) -> Reading:
    return Reading(text, row_length, PROSE_TOKENS // row_length)


def own_chats(bench: Bench) -> Path:
    path, options = bench.path(".chats.jsonl"), bench.options
    if path.exists():
        return path
    prompts = json_lines(options.corpora / "mt-bench/question.jsonl")
    shape = ("-np", SLOTS, "-c", SLOTS * 1024, "-t", options.threads)
    with serving(bench.program("llama-server"), "-m", bench.model, *shape) as server:

        def chat(prompt: dict[str, Any]) -> str:
            asked = [{"role": "user", "content": prompt["turns"][0]}]
            body = {"messages": asked, "max_tokens": REPLY_TOKENS, "temperature": 0.7, "seed": prompt["question_id"]}
            reply = server.ask("/v1/chat/completions", body)["choices"][0]["message"]
            return json.dumps({"messages": [*asked, reply]}) + "\n"

        with ThreadPoolExecutor(SLOTS) as pool:
            path.write_text("".join(pool.map(chat, prompts[:: len(prompts) // CHATS])))
    return path


def klds(bench: Bench, row: str, files: list[Path]) -> list[float]:
    options = bench.options
    if row != "chats":
        reading = in_rows(bench.reading.text, LONG_ROW if row == "long" else 512)
        return [Bench(options, bench.model, reading).kld(file) for file in files]
    flags = ("--text", own_chats(bench), "-c", 1024, "--engine", "--answers", 0, "-t", options.threads, "--json")
    result = run(options.snug, "compare", bench.model, *files, *flags).json()
    return [candidate["kld"]["mean"] for candidate in result["candidates"]]


def packed_questions(options: argparse.Namespace) -> Path:
    """In llama-perplexity's layout. Its table of offsets serves only to draw a sample, and so stays empty."""

    def text(words: str) -> bytes:
        return struct.pack("<I", len(words.encode())) + words.encode()

    rows = json_lines(options.questions)[: options.question_count]
    packed = struct.pack("<I", len(rows)) + bytes(4 * len(rows))
    for row in rows:
        packed += text(f"{row['query']}\nAnswer:") + struct.pack("<I", len(row["choices"]))
        packed += b"".join(map(text, row["choices"]))
        packed += b"".join(struct.pack("<i", place == row["gold"]) for place in range(len(row["choices"])))
        packed += struct.pack("<I", 0)
    path: Path = options.work / "questions.bin"
    path.write_bytes(packed)
    return path


def marks(bench: Bench, questions: Path, file: Path) -> list[int]:
    """1 for each right answer, and 0 for each wrong one. The tool prints the share so far after each question."""
    flags = ("--multiple-choice", "-bf", questions, "-np", 32, "--kv-unified")
    shares = re.findall(r"^(\d+)\t([0-9.]+)$", bench.stock("llama-perplexity", file, *flags).out, re.MULTILINE)
    totals = [0, *(round(int(done) * float(percent) / 100) for done, percent in shares)]
    return [after - before for before, after in pairwise(totals)]


def in_percent(values: list[int]) -> str:
    margin = Z95 * statistics.stdev(values) / math.sqrt(len(values))
    return f"{100 * statistics.fmean(values):.1f} ± {100 * margin:.1f}"


def print_accuracy(bench: Bench, files: dict[str, Path]) -> None:
    print("\n| file | questions | right, % | change from the original, paired |\n" + "|---" * 4 + "|")
    questions = packed_questions(bench.options)
    original = marks(bench, questions, bench.model)
    print(f"| original | {len(original)} | {in_percent(original)} | |", flush=True)
    for name, file in files.items():
        own = marks(bench, questions, file)
        changes = [after - before for before, after in zip(original, own, strict=True)]
        print(f"| {name} | {len(own)} | {in_percent(own)} | {in_percent(changes)} |", flush=True)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("model", help="a GGUF, a checkpoint folder or a name on the hub")
    flags.add_argument("--preset", default="Q4_K_M")
    flags.add_argument("--rows", nargs="*", choices=ROWS, default=ROWS)
    flags.add_argument("--questions", type=Path)
    flags.add_argument("--question-count", type=int, default=1000, help="the first so many are asked")
    add_fit_flags(flags)
    options = flags.parse_args()
    require_native_tools(options)

    bench = Bench(options, as_gguf(options, options.model), in_rows(write_prose(options), 512))
    preset = bench.baseline(options.preset)
    fitted = bench.fit(options.preset, "--like", preset)
    print(f"{machine()}\n\n| text | {options.preset} | snug | ratio |\n" + "|---" * 4 + "|")
    for row in options.rows:
        theirs, ours = klds(bench, row, [preset, fitted])
        print(f"| {row} | {theirs:.4f} | {ours:.4f} | {ours / theirs:.2f} |", flush=True)
    if options.questions:
        print_accuracy(bench, {options.preset: preset, "snug": fitted})


if __name__ == "__main__":
    main()
