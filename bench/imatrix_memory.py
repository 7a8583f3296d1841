"""Peak resident memory of `snug imatrix make` under --memory caps, which must all give the same bytes."""

import hashlib
import os
import subprocess
import sys

from common import as_gguf, parser


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--caps", default="300,2000", help="in MB")
    flags.add_argument("--tokens", type=int, default=1024)
    options = flags.parse_args()
    model, output = as_gguf(options, options.model), options.work / "capped.gguf"
    print(f"{model.name}, {model.stat().st_size / 1e6:.0f} MB")
    for cap in options.caps.split(","):
        words = [options.snug, "imatrix", "make", model, "--tokens", options.tokens, "--memory", f"{cap}MB"]
        words += ["-t", options.threads, "-o", output, "--force", "-q"]
        child = subprocess.Popen([str(word) for word in words], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"failed under {cap} MB")
        digest = hashlib.sha256(output.read_bytes()).hexdigest()[:16]
        print(f"cap {cap} MB: peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB, SHA-256 {digest}")


if __name__ == "__main__":
    main()
