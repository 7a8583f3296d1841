"""Renders chats with each template of a folder, in snug and in a stock llama-server, and compares text and tokens.

Build the CMake target bench_render_chats first. Each template is written into a copy of MODEL, so take a small one.
"""

import json
import struct
import subprocess
import sys
import time
import urllib.error
from collections import Counter
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

from common import ROOT, parser
from server import Server, serving

Chat = dict[str, Any]
FIXED_DAY = date(2026, 1, 1)
SERVER_FLAGS = ("-t", 1, "-c", 256, "-dev", "none", "--no-warmup", "--no-prefill-assistant")
DATE_FORMS = ("%Y-%m-%d", "%d %b %Y", "%b %d %Y", "%B %d, %Y")


def chats() -> Iterator[Chat]:
    """Each of these whole, and cut before its last reply with the generation prompt."""
    question = {"role": "user", "content": " Wie groß ist 東京?\n"}
    reply = {"role": "assistant", "content": 'About "2,200" km².'}
    thought = {**reply, "reasoning_content": "The prefecture is meant."}
    parts = {"role": "user", "content": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]}
    system = {"role": "system", "content": "Be brief."}
    whole: list[Chat] = [
        {"messages": [question, reply]},
        {"messages": [system, question, thought, parts, thought]},
        {"messages": [question, reply], "chat_template_kwargs": {"enable_thinking": False}},
    ]
    for name in ("held-out/tools/herbarium-loan", "calibration/tools/weather-parallel"):
        whole.append(json.loads((ROOT / f"data/{name}.jsonl").read_text().splitlines()[0]))
    for chat in whole:
        yield {**chat, "add_generation_prompt": False}
        yield {**chat, "messages": chat["messages"][:-1], "add_generation_prompt": True}


def with_template(model: bytes, template: bytes) -> bytes:
    """The model's own template gets another key, and a filler keeps the tensors aligned."""

    def entry(key: bytes, value: bytes) -> bytes:
        return struct.pack("<Q", len(key)) + key + struct.pack("<IQ", 8, len(value)) + value

    added = entry(b"tokenizer.chat_template", template)
    added += entry(b"filler", b" " * (-len(added + entry(b"filler", b"")) % 64))
    (keys,) = struct.unpack_from("<Q", model, 16)
    rest = model[24:].replace(b"tokenizer.chat_template", b"replaced_.chat_template")
    return model[:16] + struct.pack("<Q", keys + 2) + added + rest


def prompt_of(server: Server, chat: Chat) -> str | None:
    try:
        return str(server.ask("/apply-template", chat)["prompt"])
    except (urllib.error.URLError, ConnectionError):
        return None


def replies_are_right(chat: Chat, ours: Chat) -> bool:
    """They hold all that the template prints of the assistant's words, and none of the others' words."""
    scored = "".join(ours.get("replies", []))
    for message in chat["messages"]:
        words = message["content"].strip() if isinstance(message["content"], str) else ""
        if words and words in ours["prompt"] and (words in scored) != (message["role"] == "assistant"):
            return False
    return True


def outcome(server: Server, chat: Chat, ours: Chat) -> str:
    prompt = prompt_of(server, chat)
    if prompt is None or "error" in ours:
        return "refused by both" if prompt is None and "error" in ours else "different"
    for form in DATE_FORMS:
        prompt = prompt.replace(time.strftime(form), FIXED_DAY.strftime(form))
    tokens = server.ask("/tokenize", {"content": prompt, "add_special": True})["tokens"]
    if (prompt, tokens) != (ours["prompt"], ours["tokens"]):
        return "different"
    return "equal" if chat["add_generation_prompt"] or replies_are_right(chat, ours) else "wrong replies"


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("model", type=Path, help="a small GGUF")
    flags.add_argument("templates", type=Path, help="llama.cpp's models/templates")
    flags.add_argument("server", type=Path, help="llama-server")
    options = flags.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    copy, model, cases = options.work / "templated.gguf", options.model.read_bytes(), list(chats())
    total: Counter[str] = Counter()
    for template in sorted(options.templates.glob("*.jinja")):
        copy.write_bytes(with_template(model, template.read_bytes()))
        lines = "\n".join(map(json.dumps, cases)).encode()
        rendered = subprocess.check_output([options.snug.parent / "bench/render_chats", copy], input=lines).splitlines()
        with serving(options.server, "-m", copy, *SERVER_FLAGS, may_exit=True) as server:
            found = Counter(outcome(server, chat, json.loads(ours)) for chat, ours in zip(cases, rendered, strict=True))
        print(f"{template.stem:56} {dict(found)}", flush=True)
        total += found
    copy.unlink(missing_ok=True)
    print(f"{'all':56} {dict(total)}")
    sys.exit(1 if total["different"] or total["wrong replies"] or not total["equal"] else 0)


main()
