"""Usage: torch_peak.py CARD. The card's peak rate of half-precision products in its maker's own library, as JSON."""

import json
import sys
import time
from typing import Any

import torch

SIDE, PRODUCTS, ROUNDS = 8192, 4, 3


def seconds_for(a: Any, b: Any) -> float:
    started = time.monotonic()
    results = [a @ b for _ in range(PRODUCTS)]
    results[-1][0, 0].item()  # waits for the card
    return time.monotonic() - started


def main() -> None:
    cards = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    if sys.argv[1] not in cards:
        sys.exit(f"PyTorch does not see this card, only {cards}")
    a, b = torch.randn(2, SIDE, SIDE, dtype=torch.float16, device=f"cuda:{cards.index(sys.argv[1])}")
    print(json.dumps({"peak_per_second": 2 * PRODUCTS * SIDE**3 / min(seconds_for(a, b) for _ in range(ROUNDS))}))


if __name__ == "__main__":
    main()
