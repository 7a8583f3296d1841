"""`snug gate` and `snug bisect` on a real model with faults put in. Exits with 1 if a verdict is not the expected one."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import ROOT, as_gguf, machine, parser, run

RULE = {"bounds": {"kld.mean": 0.01, "top1": 0.9}}
DAMAGED = "blk.17.ffn_down.weight"
HELD_OUT = ROOT / "data/held-out"
ALIGNMENT = 32


def preset(options: argparse.Namespace, name: str) -> Path:
    path: Path = options.work / f"{options.model.stem}-{name}.gguf"
    if not path.exists():
        run(options.tools / "llama-quantize", options.model, path, name, options.threads)
    return path


def damaged_copy(options: argparse.Namespace, tensor: str, chosen: list[int] | None) -> Path:
    """The Q8_0 file, in which each chosen row of the tensor (None: every row) holds the next one's weights."""
    source = preset(options, "Q8_0")
    tensors = run(options.snug, "inspect", source, "--json").json()["tensors"]
    index = [each["name"] for each in tensors].index(tensor)
    content = bytearray(source.read_bytes())
    start = len(content) - sum(each["bytes"] + -each["bytes"] % ALIGNMENT for each in tensors[index:])
    count = tensors[index]["shape"][1]
    size = tensors[index]["bytes"] // count
    places = [slice(start + row * size, start + (row + 1) * size) for row in chosen or range(count)]
    rows = [content[place] for place in places]
    for place, row in zip(places, rows[1:] + rows[:1], strict=True):
        content[place] = row
    path: Path = options.work / "damaged.gguf"
    path.write_bytes(content)
    return path


def judge(options: argparse.Namespace, command: str, candidate: Path, *flags: object) -> Any:
    rule = options.work / "rule.json"
    rule.write_text(json.dumps(RULE))
    words = [command, options.model, candidate, "--rule", rule, "-t", options.threads, "--json", "--force", *flags]
    ran = run(options.snug, *words, allowed=(0, 1, 3))
    (options.work / f"{command}.json").write_text(ran.out)
    print(f"{command} {candidate.name}: {ran.json()['verdict']} in {ran.seconds:.0f} s")
    return ran.json()


def show(title: str, report: Any) -> None:
    found = report["statistics"]
    arms = "".join(f"; {arm['name']} is {'red' if arm['red'] else 'NOT red'}" for arm in report["red_arms"])
    print(
        f"  {title}: {report['verdict']} on {found['positions']} positions, "
        f"KLD {found['kld']['mean']:.4g}, top-1 {found['top1']:.2%}{arms}"
    )


def gate_on_text(options: argparse.Namespace, candidate: Path) -> Any:
    result = judge(options, "gate", candidate, "--text", HELD_OUT, "-c", 128, "--tokens", 4096)
    show("all rows", result)
    return result


def bisect(options: argparse.Namespace, candidate: Path, *flags: object) -> Any:
    result = judge(options, "bisect", candidate, "-o", options.work / "repaired.gguf", *flags)
    show("the candidate", result["before"])
    print(f"  {len(result['table'])} configurations; restored {result['chosen']['tensors']}")
    print(f"  {candidate.stat().st_size} bytes before, {result['output']['bytes']} after")
    show("the repair on the choosing rows", result["all_rows"])
    show("the repair on held-out rows", result["held_out"])
    return result


def itself(options: argparse.Namespace) -> bool:
    result = gate_on_text(options, options.model)
    return bool(result["verdict"] == "PASS" and [arm["red"] for arm in result["red_arms"]] == [True, True])


def four_bits(options: argparse.Namespace) -> bool:
    return bool(gate_on_text(options, preset(options, "Q4_K_M"))["verdict"] == "FAIL")


def damaged_tensor(options: argparse.Namespace) -> bool:
    result = bisect(options, damaged_copy(options, DAMAGED, None))
    return bool(result["verdict"] == "PASS" and result["chosen"]["tensors"] == [DAMAGED])


def good_only_when_choosing(options: argparse.Namespace) -> bool:
    """The embeddings of Russian tokens are mixed up. English text chooses, and Russian text is held out."""
    russian = HELD_OUT / "languages/ru-planetarium-night.txt"
    letters = options.work / "letters.txt"
    letters.write_text("".join(letter for letter in russian.read_text() if letter.isalpha()))
    ids = run(options.tools / "llama-tokenize", "-m", options.model, "-f", letters, "--ids", "--log-disable").json()
    candidate = damaged_copy(options, "token_embd.weight", sorted(set(ids)))
    result = bisect(options, candidate, "--text", HELD_OUT / "prose", "--held-out", russian, "--tokens", 1536)
    return bool(result["all_rows"]["verdict"] == "PASS" and result["verdict"] == "FAIL")


CASES: dict[str, Callable[[argparse.Namespace], bool]] = {
    case.__name__: case for case in (itself, four_bits, damaged_tensor, good_only_when_choosing)
}


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = flags.parse_args()
    options.model = as_gguf(options, options.model)
    print(machine())
    wrong = [name for name in options.only if not CASES[name](options)]
    if wrong:
        sys.exit(f"not as expected: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
