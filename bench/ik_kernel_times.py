"""Picoseconds that one thread of ik_llama.cpp takes over a weight of each type: the source of src/types/kernel_times.c.

Each figure is the least of several trials, in CPU time, with the weights in the cache.
"""

import argparse
import ctypes
import random
import time
from array import array
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

COLUMNS, DISTINCT_ROWS, TRIALS, F32 = 2048, 4, 30, 0
SHAPES = [(256, 1), (1024, 128)]  # rows and tokens: generating, and a batch for which weights are unpacked just once
STANDARD = [0, 1, 2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 16, 17, 18, 19, 20, 21, 22, 23, 29, 30, 39]
OWN = [133, *range(137, 142), *range(144, 147), *range(152, 159), 233, *range(337, 341), 344, 352]


class Settings(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def load(path: str) -> Any:
    ggml = ctypes.CDLL(path)
    for name, result, arguments in [
        ("init", c_void_p, [Settings]),
        ("free", None, [c_void_p]),
        ("type_name", c_char_p, [c_int]),
        ("new_tensor_2d", c_void_p, [c_void_p, c_int, c_int64, c_int64]),
        ("get_data", c_void_p, [c_void_p]),
        ("quantize_chunk", c_size_t, [c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p, c_void_p]),
        ("mul_mat", c_void_p, [c_void_p] * 3),
        ("new_graph", c_void_p, [c_void_p]),
        ("build_forward_expand", None, [c_void_p] * 2),
        ("graph_compute_with_ctx", c_int, [c_void_p, c_void_p, c_int]),
    ]:
        function = getattr(ggml, f"ggml_{name}")
        function.restype, function.argtypes = result, arguments
    return ggml


def picoseconds(ggml: Any, kind: int, rows: int, tokens: int, values: "array[float]") -> float:
    context = ggml.ggml_init(Settings(1 << 28, None, False))
    weights = ggml.ggml_new_tensor_2d(context, kind, COLUMNS, rows)
    inputs = ggml.ggml_new_tensor_2d(context, F32, COLUMNS, tokens)
    start, floats, ones = ggml.ggml_get_data(weights), values.buffer_info()[0], array("f", [1] * COLUMNS)
    piece = ggml.ggml_quantize_chunk(kind, floats, start, 0, DISTINCT_ROWS, COLUMNS, ones.buffer_info()[0], None)
    for index in range(1, rows // DISTINCT_ROWS):
        ctypes.memmove(start + index * piece, start, piece)
    ctypes.memmove(ggml.ggml_get_data(inputs), floats, 4 * COLUMNS * tokens)
    graph = ggml.ggml_new_graph(context)
    ggml.ggml_build_forward_expand(graph, ggml.ggml_mul_mat(context, weights, inputs))
    spent = []
    for _ in range(TRIALS):
        started = time.thread_time()
        ggml.ggml_graph_compute_with_ctx(context, graph, 1)
        spent.append(time.thread_time() - started)
    ggml.ggml_free(context)
    return min(spent) * 1e12 / (rows * COLUMNS * tokens)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("library", help="libggml.so of a native build of ik_llama.cpp")
    ggml = load(flags.parse_args().library)
    random.seed(1)
    values = array("f", (random.gauss(0, 1) for _ in range(COLUMNS * SHAPES[-1][1])))
    print("| type | number | a token | a batch |\n" + "|---" * 4 + "|")
    for kind in STANDARD + OWN:
        times = " | ".join(f"{picoseconds(ggml, kind, *shape, values):.1f}" for shape in SHAPES)
        print(f"| {ggml.ggml_type_name(kind).decode()} | {kind} | {times} |", flush=True)


if __name__ == "__main__":
    main()
