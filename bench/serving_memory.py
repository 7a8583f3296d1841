"""Fits a model to an amount of RAM, starts the printed command, and reads its peak resident memory after 50 distinct
prompts and one that fills the context."""

import shlex
import sys
from pathlib import Path

import common
from server import serving

PROMPTS = 50


def peak_bytes(words: list[str], context: int, prompt_tokens: int) -> int:
    text = "\n".join(path.read_text() for path in sorted((common.ROOT / "data/held-out").glob("*/*.txt")))
    with serving(*words) as server:
        tokens = server.ask("/tokenize", {"content": text})["tokens"]
        tokens *= 1 + (context + PROMPTS * prompt_tokens) // len(tokens)
        distinct = [tokens[i * prompt_tokens :][:prompt_tokens] for i in range(PROMPTS)]
        full = tokens[-(context - 4) :]
        # The full one comes in the middle, so that it meets a used cache, and later prompts make the server save it.
        for prompt in [*distinct[: PROMPTS // 2], full, *distinct[PROMPTS // 2 :]]:
            reply = server.ask("/completion", {"prompt": prompt, "n_predict": 2, "grammar": "root ::= [a-z ]+"})
            if reply["tokens_evaluated"] != len(prompt):
                sys.exit(f"the server read {reply['tokens_evaluated']} of {len(prompt)} tokens")
        return 1024 * int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def main() -> None:
    flags = common.parser(__doc__)
    flags.add_argument("model", help="a GGUF, a checkpoint folder or a name on the hub")
    flags.add_argument("--ram", nargs="+", required=True, help="one or more sizes")
    flags.add_argument("-c", "--context", type=int, default=4096)
    flags.add_argument("--prompt-tokens", type=int, default=64)
    flags.add_argument("--fit-flags", default="", help="more flags for snug fit")
    options = flags.parse_args()
    model, output = common.as_gguf(options, options.model), options.work / "serving-memory.gguf"
    print("| RAM | bits per weight | peak MB | of RAM | of RAM less the margin |\n|---|---|---|---|---|")
    passed = True
    for ram in options.ram:
        target = ["--ram", ram, "-c", options.context, "-t", options.threads, *shlex.split(options.fit_flags)]
        kept = ["--work", options.work / f"{model.stem}-curvature", "-o", output, "--force", "--json"]
        result = common.run(options.snug, "fit", model, *target, *kept).json()
        ledger = result["ledger"]
        program, *words = shlex.split(ledger["command"])
        words = [str(options.tools / program), *words, "-t", str(options.threads)]
        peak = peak_bytes(words, ledger["context"]["slot_length"], options.prompt_tokens)
        capacity, margin = ledger["devices"][0]["capacity_bytes"], ledger["devices"][0]["margin_bytes"]
        bits = result["output"]["bits_per_weight"]
        print(f"| {ram} | {bits:.2f} | {peak / 1e6:.1f} | {peak / capacity:.1%} | {peak / (capacity - margin):.1%} |")
        passed &= 0.85 * (capacity - margin) < peak < capacity
    print(common.machine())
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
