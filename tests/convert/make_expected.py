"""Writes expected/*.json: what transformers computes for the checkpoints that the import tests convert.

Usage: python make_expected.py [SMOLLM2], with torch and transformers installed. SMOLLM2 is that model's folder or name.
The tiny checkpoints' weights are not stored: seeded() here and tests/support/tiny_checkpoint.c make the same ones.
"""

import copy
import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

EXPECTED = Path(__file__).parent / "expected"
VOCABULARY = 416
ROW = [(37 * i + 11) % VOCABULARY for i in range(40)]
POSITIONS = [9, 39]
KEPT_LOGITS = 12

TEXT = (
    "It's 12345 o'clock, WE'LL say.  1 or   22?\n\n\tif (x==1) {\r\n  return -3.5e10;\n}\n"
    "naïve café 東京 привет 🙂 <|stop|>unmerged <think>the end.  "
)

BASE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": True,
}
UNTIED = {"tie_word_embeddings": False}
SCALES = {"attention_multiplier": 0.2, "embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 2.0}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "norm_topk_prob": True}
HYBRID = SCALES | {"layer_types": ["attention"] * 2, "shared_intermediate_size": 40, "mamba_n_heads": 4}
DENSE_HYBRID = HYBRID | {"num_local_experts": 0, "num_experts_per_tok": 0}
ORIGINAL = {"original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | ORIGINAL
YARN = {"type": "yarn", "factor": 4.0} | ORIGINAL

# Name, class, settings, and traits: "5" keeps transformers 5's own config.json, "native" its own tensor names.
CASES = [
    ("llama", "Llama", {}, ""),
    ("llama-bf16", "Llama", {}, "BF16"),
    ("llama-f16", "Llama", {}, "F16"),
    ("llama-untied-biases", "Llama", UNTIED | {"attention_bias": True, "mlp_bias": True, "head_dim": 16}, ""),
    ("llama3-rope", "Llama", {"rope_scaling": LLAMA3}, ""),
    ("llama3-rope-5", "Llama", {"rope_scaling": LLAMA3}, "5"),
    ("llama-linear-rope", "Llama", {"rope_scaling": {"type": "linear", "factor": 2.0}}, ""),
    ("llama-dynamic-rope", "Llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, ""),
    ("qwen2", "Qwen2", {}, ""),
    ("qwen2-yarn", "Qwen2", UNTIED | {"rope_scaling": YARN}, ""),
    ("qwen3-yarn-5", "Qwen3", {"head_dim": 16, "rope_scaling": YARN | {"attention_factor": 1.4}}, "5"),
    ("qwen3-experts", "Qwen3Moe", UNTIED | QWEN_EXPERTS | {"head_dim": 16}, ""),
    ("qwen3-experts-5", "Qwen3Moe", QWEN_EXPERTS, "5 native"),
    ("granite", "Granite", SCALES | {"attention_bias": True, "mlp_bias": True}, ""),
    ("granite-experts", "GraniteMoe", SCALES | EXPERTS, ""),
    ("granite-shared-5", "GraniteMoeShared", SCALES | EXPERTS | {"shared_intermediate_size": 40}, "5 native"),
    ("granite4-dense", "GraniteMoeHybrid", DENSE_HYBRID | {"position_embedding_type": "rope"}, ""),
    ("granite4-experts-no-positions-5", "GraniteMoeHybrid", HYBRID | EXPERTS, "5"),
]


def seeded(name, shape):
    """SplitMix64 from a hash of the name. The values have few bits, so that F16 and BF16 hold them exactly."""
    seed = 0
    for byte in name.encode():
        seed = (seed * 131 + byte) % 2**64
    z = np.uint64(seed) + np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    values = ((z ^ (z >> np.uint64(31))) >> np.uint64(58)).astype(np.float32) / 64 - 0.5
    return torch.from_numpy(values + ("norm" in name or "scal" in name)).reshape(shape)


def kept_logits(model, row, positions, ids):
    with torch.no_grad():
        logits = model(torch.tensor([row]), use_cache=False).logits[0]
    return [[round(float(logits[position, i]), 5) for i in ids] for position in positions]


def tiny_model(name, family, settings, traits):
    model_class = getattr(transformers, f"{family}ForCausalLM")
    config = {"architectures": [model_class.__name__], "model_type": model_class.config_class.model_type}
    config |= BASE | settings
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        model = model_class(model_class.config_class.from_dict(copy.deepcopy(config)))
        model.save_pretrained(folder, save_original_format="native" not in traits)
        if "5" in traits:
            config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config))
        shapes = {key: list(value.shape) for key, value in load_file(folder / "model.safetensors").items()}
        save_file({key: seeded(key, shape) for key, shape in shapes.items()}, folder / "model.safetensors")
        model, loading = model_class.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(loading.values()), loading
    return {
        "name": name,
        "dtype": next((trait for trait in traits if trait.endswith("16")), "F32"),
        "config": config,
        "tensors": {key: shape for key, shape in shapes.items() if ".layers.1." not in key},
        "logits": kept_logits(model, ROW, POSITIONS, range(KEPT_LOGITS)),
    }


def tiny_tokenizer():
    """Its merges cross every boundary between words, so that each way of cutting the text gives other tokens."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    words = tokenizers.Tokenizer(tokenizers.models.BPE())
    words.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, initial_alphabet=byte_level.alphabet(), max_token_length=4)
    words.train_from_iterator([TEXT.replace("unmerged", "")], trainer)
    described = json.loads(words.to_str())
    described["model"]["vocab"]["unmerged"] = len(described["model"]["vocab"])
    words = tokenizers.Tokenizer.from_str(json.dumps(described))
    words.pre_tokenizer = byte_level(add_prefix_space=False)
    words.add_special_tokens(["<|start|>", "<|stop|>"])
    words.add_tokens(["<think>", "<|marker|>"])
    return json.loads(words.to_str())


def tokenizer_cases(base):
    def byte_level(use_regex):
        return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}

    def split(digits, behavior="Isolated"):
        words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        pattern = words + digits + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": behavior == "Removed"}
        return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step, byte_level(False)]}}

    def adding(single):
        known = [(token["content"], token["id"]) for token in base["added_tokens"][:2]]
        template = tokenizers.processors.TemplateProcessing(single=single, special_tokens=known)
        return {
            "post_processor": {
                "type": "Sequence",
                "processors": [byte_level(True), json.loads(template.__getstate__())],
            }
        }

    digits = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, byte_level(True)]}
    changes = [
        ("gpt-2", {}),
        ("gpt-2", adding("<|start|> $A <|stop|>")),
        ("smollm", {"pre_tokenizer": digits}),
        ("dbrx", split(r"\p{N}{1,3}", "Removed")),
        ("llama-bpe", split(r"\p{N}{1,3}") | {"model": {"ignore_merges": True}}),
        ("llama-bpe", split(r"\p{N}{1,3}") | {"model": {"ignore_merges": True}} | adding("<|start|> $A")),
        ("qwen2", split(r"\p{N}") | {"normalizer": {"type": "NFC"}}),
    ]
    cases = []
    for name, change in changes:
        described = base | change | {"model": base["model"] | change.get("model", {})}
        words = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(described))
        )
        cases.append({"name": name, "change": change, "tokens": words(TEXT)["input_ids"]})
    assert len({tuple(case["tokens"]) for case in cases}) == len(cases), "the text does not tell the cases apart"
    return cases


def smollm2(source):
    """The tokenizer is read from tokenizer.json as it is: transformers 5's GPT2Tokenizer would drop its Digits step."""
    words = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    chat = words.apply_chat_template([{"role": "user", "content": TEXT}], tokenize=False, add_generation_prompt=True)
    row = words(chat)["input_ids"]
    positions, ids = [20, 60, len(row) - 1], [*row[-24:], 49151]
    return {
        "text": chat,
        "row": row,
        "positions": positions,
        "ids": ids,
        "logits": kept_logits(model, row, positions, ids),
    }


def save(name, facts, cases=None):
    """One line for each fact and each case."""

    def compact(value):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    lines = [f"{compact(key)}:{compact(value)}" for key, value in facts.items()]
    if cases:
        lines.append('"cases":[\n' + ",\n".join(map(compact, cases)) + "]")
    (EXPECTED / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main():
    made_by = {"transformers": transformers.__version__}
    base = tiny_tokenizer()
    save("tokenizer.json", base)
    save("tokens.json", made_by | {"text": TEXT}, tokenizer_cases(base))
    models = [tiny_model(name, family, settings, traits.split()) for name, family, settings, traits in CASES]
    save("logits.json", made_by | {"row": ROW, "positions": POSITIONS, "ids": list(range(KEPT_LOGITS))}, models)
    save("smollm2.json", made_by | smollm2(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"))


if __name__ == "__main__":
    main()
