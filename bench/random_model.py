"""GGUFs with the widths of large models, and random weights or none. Their tokens are bytes, padded to a vocabulary.

Usage: random_model.py SHAPE:LAYERS[:EXPERTS[:VOCABULARY]] FILE
"""

import functools
import math
import random
import struct
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

ALIGNMENT = 32
UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY = 4, 5, 6, 7, 8, 9
F32, BF16 = 0, 30
Value = bool | int | float | str | list[str] | list[int]
Tensors = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    hidden: int  # of the feed-forward network, or of an expert
    heads: int
    key_heads: int
    vocabulary: int
    experts: int = 0


SHAPES = {
    "small": Shape("llama", 2, 64, 128, 1, 1, 512),
    "1b": Shape("llama", 16, 2048, 8192, 16, 4, 128256),
    "8b": Shape("llama", 32, 4096, 14336, 32, 8, 128256),
    "70b": Shape("llama", 80, 8192, 28672, 64, 8, 128256),
    "30b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 151936, experts=128),
    "235b": Shape("qwen3moe", 94, 4096, 1536, 64, 4, 151936, experts=128),
    "671b": Shape("deepseek2", 61, 7168, 2048, 128, 1, 129280, experts=256),
}
HEAD, EXPERTS_USED = 128, 8
QUERY_RANK, KEY_RANK, ROTATED = 1536, 512, 64
WINDOWS = 1 << 18


def shape_named(name: str) -> Shape:
    kind, *counts = name.split(":")
    changes: dict[str, Any] = dict(zip(("layers", "experts", "vocabulary"), map(int, counts), strict=False))
    return replace(SHAPES[kind], **changes)


def attention(shape: Shape) -> tuple[dict[str, Value], Tensors]:
    width, heads, keys = shape.width, shape.heads, shape.key_heads * HEAD
    tensors: Tensors = {"attn_output": (heads * HEAD, width)}
    if shape.architecture != "deepseek2":
        tensors |= {"attn_q": (width, heads * HEAD), "attn_k": (width, keys), "attn_v": (width, keys)}
        if shape.architecture == "qwen3moe":
            tensors |= {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
        return {"attention.key_length": HEAD, "attention.value_length": HEAD, "rope.dimension_count": HEAD}, tensors
    tensors |= {
        "attn_q_a": (width, QUERY_RANK),
        "attn_q_a_norm": (QUERY_RANK,),
        "attn_q_b": (QUERY_RANK, heads * (HEAD + ROTATED)),
        "attn_kv_a_mqa": (width, KEY_RANK + ROTATED),
        "attn_kv_a_norm": (KEY_RANK,),
        "attn_k_b": (HEAD, KEY_RANK, heads),
        "attn_v_b": (KEY_RANK, HEAD, heads),
    }
    return {
        "attention.key_length": KEY_RANK + ROTATED,
        "attention.value_length": KEY_RANK,
        "attention.key_length_mla": HEAD + ROTATED,
        "attention.value_length_mla": HEAD,
        "attention.q_lora_rank": QUERY_RANK,
        "attention.kv_lora_rank": KEY_RANK,
        "rope.dimension_count": ROTATED,
    }, tensors


def feed_forward(shape: Shape) -> tuple[dict[str, Value], Tensors]:
    def gated(suffix: str, *stack: int) -> Tensors:
        widening = (shape.width, shape.hidden, *stack)
        narrowing = (shape.hidden, shape.width, *stack)
        return {f"ffn_gate{suffix}": widening, f"ffn_up{suffix}": widening, f"ffn_down{suffix}": narrowing}

    keys: dict[str, Value] = {"feed_forward_length": shape.hidden}
    if not shape.experts:
        return keys, gated("")
    keys |= {"expert_count": shape.experts, "expert_feed_forward_length": shape.hidden}
    keys |= {"expert_used_count": min(EXPERTS_USED, max(shape.experts // 4, 1))}
    tensors = {"ffn_gate_inp": (shape.width, shape.experts), **gated("_exps", shape.experts)}
    if shape.architecture == "deepseek2":
        keys |= {"leading_dense_block_count": 0, "expert_shared_count": 1, "expert_gating_func": 2}
        keys |= {"expert_weights_scale": 1.0, "expert_weights_norm": True}
        tensors |= gated("_shexp")
    return keys, tensors


def tokenizer(vocabulary: int) -> dict[str, Value]:
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = ["<s>", "</s>", "th", *map(chr, [*plain, *range(256, 512 - len(plain))])]
    unused = vocabulary - len(tokens)
    return {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": tokens + [f"[unused {i}]" for i in range(unused)],
        "token_type": [3, 3] + [1] * (len(tokens) - 2) + [5] * unused,
        "merges": ["t h"],
        "bos_token_id": 0,
        "eos_token_id": 1,
    }


def packed(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def typed(value: Value) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + packed(value)
    if isinstance(value, list):
        items = [packed(item) if isinstance(item, str) else struct.pack("<i", item) for item in value]
        return struct.pack("<IIQ", ARRAY, STRING if isinstance(value[0], str) else INT32, len(value)) + b"".join(items)
    kind, code = (BOOL, "?") if isinstance(value, bool) else (UINT32, "I") if isinstance(value, int) else (FLOAT32, "f")
    return struct.pack("<I" + code, kind, value)


def element_bytes(name: str, sizes: tuple[int, ...]) -> int:
    return 4 if len(sizes) == 1 or "gate_inp" in name else 2


@functools.cache
def gaussian_run(columns: int, step: int) -> memoryview:
    source = random.Random(columns)
    values = (source.gauss(0, columns**-0.5) for _ in range(WINDOWS + columns))
    return memoryview(b"".join(struct.pack("<f", value)[4 - step :] for value in values))


def random_rows(sizes: tuple[int, ...], step: int, source: random.Random) -> bytes:
    """Each row is a window on one long run of Gaussian values, which is quick and leaves the rows independent."""
    columns = sizes[0]
    if len(sizes) == 1:
        return struct.pack("<f", 1) * columns
    run = gaussian_run(columns, step)
    starts = (step * source.randrange(WINDOWS) for _ in range(math.prod(sizes[1:])))
    return b"".join(run[start : start + step * columns] for start in starts)


def write(path: Path, shape: Shape, *, with_weights: bool) -> None:
    keys: dict[str, Value] = {
        "block_count": shape.layers,
        "embedding_length": shape.width,
        "context_length": 32768,
        "vocab_size": shape.vocabulary,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.key_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    block: Tensors = {"attn_norm": (shape.width,), "ffn_norm": (shape.width,)}
    for more_keys, more_tensors in (attention(shape), feed_forward(shape)):
        keys |= more_keys
        block |= more_tensors
    keys = {f"{shape.architecture}.{key}": value for key, value in keys.items()}
    keys |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer(shape.vocabulary).items()}
    keys["general.architecture"] = shape.architecture
    table = (shape.width, shape.vocabulary)
    tensors: Tensors = {"token_embd": table, "output_norm": (shape.width,), "output": table}
    tensors |= {f"blk.{layer}.{name}": sizes for layer in range(shape.layers) for name, sizes in block.items()}

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    header += b"".join(packed(key) + typed(value) for key, value in keys.items())
    offset = 0
    for name, sizes in tensors.items():
        step = element_bytes(name, sizes)
        header += packed(f"{name}.weight") + struct.pack(f"<I{len(sizes)}Q", len(sizes), *sizes)
        header += struct.pack("<IQ", F32 if step == 4 else BF16, offset)
        offset += step * math.prod(sizes)  # Every row here is a multiple of the alignment.
    header += bytes(-len(header) % ALIGNMENT)
    source = random.Random(1)
    with path.open("wb") as out:
        out.write(header)
        for name, sizes in tensors.items() if with_weights else ():
            out.write(random_rows(sizes, element_bytes(name, sizes), source))
        out.truncate(len(header) + offset)


if __name__ == "__main__":
    write(Path(sys.argv[2]), shape_named(sys.argv[1]), with_weights=True)
