"""Compares `snug import` with llama.cpp's converter: every tensor's bytes, every token and every setting.

Run it with a Python that has the converter's requirements, and peft. Without checkpoints it takes the tiny random ones
of tests/convert/make_families.py, which transformers writes, and FP8 and MXFP4 forms of them; and it fits each.
"""

import argparse
import importlib
import json
import logging
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import torch
from safetensors.torch import load_file, save_file

sys.path.insert(0, str(common.ROOT / "tests/convert"))
families = importlib.import_module("make_families")

# The converter knows a pre-tokenizer only by a published vocabulary, so for tiny ones it is told the name.
PRE_TOKENIZERS = {"qwen": "qwen35", "ministral": "tekken", "gpt-oss": "gpt-4o"}
GENERAL = ("general.architecture", "general.file_type", "general.sampling.")
# What llama.cpp assumes where a file is silent.
ASSUMED = {"yarn_beta_fast": 32, "yarn_beta_slow": 1, "add_sep_token": False}
BLOCK = 16


def write_tokenizer(name: str, folder: Path) -> None:
    """In the files and the style that the family is published with."""
    expected = families.basic.EXPECTED
    config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    if name.startswith(("gemma", "mistral", "mixtral")):
        words = json.loads((expected / "pieces.json").read_text())
        words |= families.GEMMA_STEPS if name.startswith("gemma") else {}
        for index, content in ((3, "<think>"), (4, "▁▁")) if name.startswith("gemma3") else ((3, "<think>"),):
            words["added_tokens"].append(words["added_tokens"][0] | {"id": index, "content": content, "special": False})
        config |= {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
        if name.startswith("gemma4"):
            words["added_tokens"].pop()
            vocabulary = words["model"]["vocab"]
            vocabulary |= {f"<unused{i}>": i for i in range(len(vocabulary), families.basic.VOCABULARY)}
        else:
            shutil.copy(expected / "pieces.model", folder / "tokenizer.model")
    else:
        steps = next((steps for start, steps in PRE_TOKENIZERS.items() if start in name), None)
        words = families.changed(
            json.loads((expected / "tokenizer.json").read_text()), families.BYTE_LEVEL_STEPS.get(steps, {})
        )
        config |= {"eos_token": "<|stop|>"}
    config["added_tokens_decoder"] = {t["id"]: {k: v for k, v in t.items() if k != "id"} for t in words["added_tokens"]}
    (folder / "tokenizer.json").write_text(json.dumps(words))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")


def as_fp8(name: str, weights: Any, by_rows: bool) -> dict[str, Any]:
    if not name.endswith(("proj.weight", "in_proj_qkv.weight", "in_proj_z.weight")):
        return {name: weights}
    rows, columns = weights.shape
    height, width = (1, columns) if by_rows else (BLOCK, BLOCK)
    scales = (1 + torch.rand(rows // height, columns // width)) / 800
    spread = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)
    return {name: (weights / spread).to(torch.float8_e4m3fn), name + ("_scale" if by_rows else "_scale_inv"): scales}


def as_mxfp4(name: str, weights: Any) -> dict[str, Any]:
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: weights}
    shape = (weights.shape[0], weights.shape[2], weights.shape[1] // 32)
    blocks, scales = torch.randint(256, (*shape, 16)), torch.randint(120, 124, shape)
    return {name + "_blocks": blocks.to(torch.uint8), name + "_scales": scales.to(torch.uint8)}


BY_ROWS = {"weights": {"type": "float", "num_bits": 8, "strategy": "channel"}}
FORMS: list[tuple[str, str, Any, dict[str, Any]]] = [
    (
        "qwen3.5-experts",
        "fp8",
        partial(as_fp8, by_rows=False),
        {"quant_method": "fp8", "weight_block_size": [BLOCK] * 2},
    ),
    (
        "mistral",
        "fp8-rows",
        partial(as_fp8, by_rows=True),
        {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": {"all": BY_ROWS}},
    ),
    ("gpt-oss", "mxfp4", as_mxfp4, {"quant_method": "mxfp4"}),
]


def tiny_checkpoints(work: Path) -> Iterator[tuple[Path, Path]]:
    """Each as snug's input and the converter's. They differ for an adapter, which PEFT merges for the converter."""
    for case in families.CASES:
        folder = work / case[0]
        shutil.rmtree(folder, ignore_errors=True)
        config, _ = families.write_checkpoint(case, folder, torch.bfloat16)
        if "gemma4" in case[0]:
            # The converter reads only the keys that Gemma 4 was published with.
            config.get("text_config", config).update(
                {"num_kv_shared_layers": 0, "moe_intermediate_size": None} | case[2]
            )
            (folder / "config.json").write_text(json.dumps(config))
        write_tokenizer(case[0], folder)
        if case[0] == "lora":
            merged = families.write_adapter(case, folder, work / "lora-adapter")[2].merge_and_unload()
            merged.to(torch.bfloat16).save_pretrained(work / "lora-merged")
            write_tokenizer(case[0], work / "lora-merged")
            yield work / "lora-adapter", work / "lora-merged"
        elif "adapter" not in case[3]:
            yield folder, folder
    for name, form, change, scheme in FORMS:
        folder = shutil.copytree(work / name, work / f"{name}-{form}", dirs_exist_ok=True)
        tensors = load_file(folder / "model.safetensors")
        save_file({k: v for item in tensors.items() for k, v in change(*item).items()}, folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
        yield folder, folder


def convert_with_stock(folder: Path, output: Path, is_tiny: bool) -> None:
    """As convert_hf_to_gguf.py does, but within this process: importing torch takes longer than a tiny model."""
    stock, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    config = json.loads((folder / "config.json").read_text())
    model_class = stock.get_model_class(stock.get_model_architecture(config, stock.ModelType.TEXT))
    with torch.inference_mode():
        settings = {"hparams": config} if "gemma4" in config["model_type"] else {}
        model = model_class(folder, gguf.LlamaFileType.MOSTLY_BF16, output, **settings)
        if is_tiny:
            name = next((steps for start, steps in PRE_TOKENIZERS.items() if start in folder.name), "gpt-2")
            getattr(model, "impl", model).get_vocab_base_pre = lambda _: name
        model.write()


def read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    reader = importlib.import_module("gguf").GGUFReader(path)
    wanted = [key for key in reader.fields if key.startswith(GENERAL) or not key.startswith(("general.", "GGUF."))]
    return {key: reader.fields[key].contents() for key in wanted}, {tensor.name: tensor for tensor in reader.tensors}


def same_tensor(name: str, ours: Any, theirs: Any) -> bool:
    if ours.tensor_type != theirs.tensor_type or list(ours.shape) != list(theirs.shape):
        return False
    # Both take an exponential there, each with its own library.
    return bool(
        np.allclose(ours.data, theirs.data, 2e-7, 0)
        if name.endswith("ssm_a")
        else np.array_equal(ours.data, theirs.data)
    )


def compare(ours: Path, theirs: Path) -> dict[str, Any]:
    (our_keys, our_tensors), (their_keys, their_tensors) = read(ours), read(theirs)
    differences = [f"only one has {name}" for name in sorted(our_tensors.keys() ^ their_tensors.keys())]
    differences += [n for n, t in our_tensors.items() if n in their_tensors and not same_tensor(n, t, their_tensors[n])]
    for key, value in their_keys.items():
        own = our_keys.get(key, ASSUMED.get(key.split(".")[-1]))
        if own != value:
            differences.append(f"{key}: {str(own)[:60]} against {str(value)[:60]}")
    spelled_out = {key: value for key, value in our_keys.items() if key not in their_keys}
    return {"tensors": len(our_tensors), "keys": len(their_keys), "differences": differences, "only_snug": spelled_out}


def fit(options: argparse.Namespace, model: Path) -> dict[str, Any]:
    """A failed fit ends the benchmark."""
    text = common.ROOT / "docs"
    flags = ["--calibration", text / "architecture.md", "--held-out", text / "contributing.md", "--row-length", 64]
    flags += ["--tokens", 256, "--held-out-tokens", 256, "--bpw", 11, "-t", options.threads, "--force", "--json"]
    result = common.run(options.snug, "fit", model, *flags, "-o", model.with_suffix(".fit.gguf")).json()
    return {"fitted_kld": result["held_out"]["kld"]["mean"], "ops_without_gradients": result["ops_without_gradients"]}


def main() -> None:
    flags = common.parser(__doc__)
    flags.add_argument("--converter", type=Path, required=True, help="llama.cpp's source")
    flags.add_argument("--no-fit", action="store_true")
    flags.add_argument("checkpoints", type=Path, nargs="*", help="folders of real BF16 models")
    options = flags.parse_args()
    sys.path[:0] = [str(options.converter), str(options.converter / "gguf-py")]
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    options.work.mkdir(parents=True, exist_ok=True)
    differ = False
    for source, stock_source in [(f, f) for f in options.checkpoints] or tiny_checkpoints(options.work):
        ours, theirs = options.work / f"{source.name}.gguf", options.work / f"{source.name}.stock.gguf"
        common.run(options.snug, "import", source, "-o", ours, "--force")
        convert_with_stock(stock_source, theirs, not options.checkpoints)
        found = {"model": source.name} | compare(ours, theirs)
        if not options.checkpoints and not options.no_fit:
            found |= fit(options, ours)
        differ = differ or bool(found["differences"])
        print(json.dumps(found), flush=True)
    sys.exit(differ)


if __name__ == "__main__":
    main()
