"""Writes expected/families.json and the SentencePiece files beside it: what transformers, PEFT and SentencePiece compute.

Usage: python make_families.py, with torch, transformers, peft and sentencepiece installed. bench/conversion.py converts
the same checkpoints with llama.cpp's converter.
"""

import copy
import io
import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path

import make_expected as basic
import peft
import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

BASE = {key: value for key, value in basic.BASE.items() if key != "rope_theta"} | {"intermediate_size": 64}
THETA = {"rope_theta": 500.0}
UNTIED = basic.UNTIED
FOUR = {"num_hidden_layers": 4}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN35 = FOUR | {
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": THETA | {"rope_type": "default", "mrope_section": [2, 1, 1], "mrope_interleaved": True},
}
GEMMA3 = {"num_hidden_layers": 7, "head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 8}
GEMMA3_ROPE = THETA | {"rope_local_base_freq": 50.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
GEMMA4 = FOUR | {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "final_logit_softcapping": 30.0,
    "hidden_size_per_layer_input": 0,
    "use_bidirectional_attention": "vision",
    "rope_parameters": {
        "full_attention": THETA | {"rope_type": "proportional", "partial_rotary_factor": 0.25},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}
GEMMA4_SMALL = GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 32}
GEMMA4_SMALL |= {"vocab_size_per_layer_input": basic.VOCABULARY}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
YARN = THETA | basic.ORIGINAL | {"rope_type": "yarn", "factor": 4.0, "beta_fast": 32.0, "beta_slow": 1.0}
MINISTRAL = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
MINISTRAL |= {"original_max_position_embeddings": 16, "factor": 16.0}
GPT_OSS = UNTIED | {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8}
LFM2 = FOUR | THETA | {"layer_types": ["conv", "full_attention", "conv", "full_attention"]}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
LORA = {"r": 4, "lora_alpha": 1, "target_modules": "all-linear"}

# Name, class, the text model's settings, and the rest: "whole" holds the settings around a text_config, "old" keeps the
# config in the words given here, and "adapter" is a LoraConfig.
CASES = [
    ("qwen3.5", "Qwen3_5ForConditionalGeneration", QWEN35, {"whole": {"vision_config": QWEN_VISION}}),
    (
        "qwen3.5-experts",
        "Qwen3_5MoeForCausalLM",
        QWEN35 | EXPERTS | UNTIED | {"shared_expert_intermediate_size": 64},
        {},
    ),
    ("gemma3", "Gemma3ForCausalLM", GEMMA3 | THETA, {}),
    (
        "gemma3-vision",
        "Gemma3ForConditionalGeneration",
        GEMMA3 | GEMMA3_ROPE,
        {"whole": {"vision_config": VISION}, "old": True},
    ),
    ("gemma4-small", "Gemma4ForConditionalGeneration", GEMMA4_SMALL, {"whole": {}}),
    ("gemma4-large", "Gemma4ForCausalLM", GEMMA4_LARGE, {}),
    ("gemma4-experts", "Gemma4ForConditionalGeneration", GEMMA4_LARGE | GEMMA4_EXPERTS, {"whole": {}, "old": True}),
    ("gemma4-unified", "Gemma4UnifiedForConditionalGeneration", GEMMA4_LARGE, {"whole": {}}),
    ("mistral", "MistralForCausalLM", THETA | UNTIED | {"head_dim": 16, "sliding_window": None}, {}),
    ("mixtral", "MixtralForCausalLM", THETA | UNTIED | basic.EXPERTS, {}),
    (
        "ministral3",
        "Mistral3ForConditionalGeneration",
        {"model_type": "ministral3", "head_dim": 16, "rope_parameters": MINISTRAL},
        {"whole": {"vision_config": VISION | {"model_type": "pixtral"}}},
    ),
    ("smollm3", "SmolLM3ForCausalLM", FOUR | THETA, {}),
    ("olmo2", "Olmo2ForCausalLM", THETA | UNTIED, {}),
    ("gpt-oss", "GptOssForCausalLM", GPT_OSS | {"rope_parameters": YARN}, {}),
    ("lfm2", "Lfm2ForCausalLM", LFM2 | {"intermediate_size": 80, "block_multiple_of": 32}, {}),
    (
        "lfm2-vision",
        "Lfm2VlForConditionalGeneration",
        LFM2 | {"model_type": "lfm2", "architectures": ["Lfm2ForCausalLM"], "block_auto_adjust_ff_dim": False},
        {"whole": {"vision_config": VISION}},
    ),
    ("lfm2-experts", "Lfm2MoeForCausalLM", LFM2 | EXPERTS | {"num_dense_layers": 1}, {}),
    (
        "lora",
        "LlamaForCausalLM",
        THETA,
        {"adapter": LORA | {"alpha_pattern": {"q_proj": 3}, "rank_pattern": {"up_proj": 2}}},
    ),
    ("rslora-qwen3.5", "Qwen3_5ForCausalLM", QWEN35, {"adapter": LORA | {"use_rslora": True}}),
    ("dora", "Qwen3ForCausalLM", THETA | {"head_dim": 16}, {"adapter": LORA | {"use_dora": True}}),
    ("lora-embedding", "LlamaForCausalLM", THETA, {"adapter": LORA | {"target_modules": ["embed_tokens"]}}),
    (
        "lora-saved-embedding",
        "LlamaForCausalLM",
        THETA,
        {"adapter": LORA | {"modules_to_save": ["embed_tokens", "norm"]}},
    ),
]


def reseed(path, dtype, more=None):
    """Gives the shapes."""
    shapes = {key: list(value.shape) for key, value in load_file(path).items()}
    shapes |= more(shapes) if more else {}
    save_file({key: basic.seeded(key, shape).to(dtype) for key, shape in shapes.items()}, path, {"format": "pt"})
    return shapes


def prediction_layer(shapes):
    """Qwen3.5 is published with one, of which transformers knows nothing."""
    width = BASE["hidden_size"]
    layer = {
        "mtp.layers.0." + key.split(".layers.3.")[1]: shape for key, shape in shapes.items() if ".layers.3." in key
    }
    norms = {f"mtp.{name}.weight": [width] for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    return layer | norms | {"mtp.fc.weight": [width, 2 * width]}


def write_checkpoint(case, folder, dtype):
    """Gives its config and its tensors' shapes."""
    _, class_name, settings, rest = case
    model_class = getattr(transformers, class_name)
    text = BASE | {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None} | settings
    config = {"architectures": [class_name], "model_type": model_class.config_class.model_type}
    config |= rest["whole"] | {"text_config": text, "tie_word_embeddings": True} if "whole" in rest else text
    model_class(model_class.config_class.from_dict(copy.deepcopy(config))).save_pretrained(folder)
    if not rest.get("old"):
        config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config))
    more = prediction_layer if "mtp_num_hidden_layers" in settings else None
    return config, reseed(folder / "model.safetensors", dtype, more)


def load(case, folder):
    model_class = getattr(transformers, case[1])
    model, loading = model_class.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not loading["missing_keys"] and all("mtp" in key for key in loading["unexpected_keys"]), loading
    return model


def write_adapter(case, base, folder):
    """Gives its config, its tensors' shapes, and the base with the adapter on it."""
    adapted = peft.get_peft_model(load(case, base), peft.LoraConfig(**case[3]["adapter"]))
    adapted.save_pretrained(folder, save_embedding_layers=False)
    shapes = reseed(folder / "adapter_model.safetensors", torch.float32)
    config = json.loads((folder / "adapter_config.json").read_text())
    return config, shapes, peft.PeftModel.from_pretrained(load(case, base), folder)


def folded(shapes):
    """Layers and experts of one shape share a name, with their numbers in brackets. One tensor stands for vision."""
    others = [key for key in shapes if re.search("vision|visual|projector", key)]
    shapes = {key: shape for key, shape in shapes.items() if key not in others[1:]}
    for part in ("experts", "layers"):
        numbers = defaultdict(str)
        for key, shape in shapes.items():
            found = re.search(rf"(?<={part}\.)\d(?=\.)", key)
            pattern = key[: found.start()] + "{}" + key[found.end() :] if found else key
            numbers[pattern, tuple(shape)] += found[0] if found else ""
        shapes = {pattern.format(f"[{digits}]"): list(shape) for (pattern, shape), digits in numbers.items()}
    return shapes


def stored_case(case):
    with tempfile.TemporaryDirectory() as temporary:
        base = Path(temporary) / "base"
        config, shapes = write_checkpoint(case, base, torch.float32)
        stored = {"name": case[0], "dtype": "F32", "config": config, "tensors": folded(shapes)}
        if "adapter" in case[3]:
            config, shapes, model = write_adapter(case, base, Path(temporary) / "adapter")
            config = {key: value for key, value in config.items() if value} | {"base_model_name_or_path": "base"}
            stored["adapter"] = {"dtype": "F32", "config": config, "tensors": folded(shapes)}
        else:
            model = load(case, base)
    return stored | {"logits": basic.kept_logits(model.eval(), basic.ROW, basic.POSITIONS, range(basic.KEPT_LOGITS))}


def pieces_model():
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(basic.TEXT.replace("東京", "").splitlines() * 3),
        model_writer=written,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        user_defined_symbols=["<think>", "▁▁"],
        minloglevel=2,
    )
    return written.getvalue()


def pieces_json(model):
    """The same pieces in a tokenizer.json, as Mistral has it."""
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
    vocabulary = {pieces.id_to_piece(i): i for i in range(pieces.vocab_size())}
    cuts = [(piece[:i], piece[i:]) for piece in vocabulary for i in range(1, len(piece))]
    merges = [pair for pair in cuts if pair[0] in vocabulary and pair[1] in vocabulary]
    words = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    words.decoder = tokenizers.decoders.Sequence([tokenizers.decoders.ByteFallback()])
    words.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    words.add_special_tokens(["<unk>", "<s>", "</s>"])
    return json.loads(words.to_str())


def split_steps(pattern):
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": pattern + r"|\s*[\r\n]+|\s+(?!\S)|\s+"}, "behavior": "Isolated"}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split | {"invert": False}, byte_level]}}


def split_by_case(ending, digits):
    lead, capitals, smalls = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = f"{lead}{capitals}*{smalls}+{ending}|{lead}{capitals}+{smalls}*{ending}|"
    return split_steps(words + digits + r"| ?[^\s\p{L}\p{N}]+[\r\n/]*")


CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
# By llama.cpp's names, as changes to tokenizer.json or to pieces.json.
BYTE_LEVEL_STEPS = {
    "qwen35": split_steps(CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*")
    | {"normalizer": {"type": "NFC"}},
    "tekken": split_by_case("", r"\p{N}") | {"model": {"ignore_merges": True}},
    "gpt-4o": split_by_case(CONTRACTIONS + "?", r"\p{N}{1,3}"),
}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
GEMMA_STEPS = {
    "normalizer": MARK_SPACES,
    "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False},
}
LLAMA2_STEPS = {
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, MARK_SPACES]},
    "pre_tokenizer": None,
}
# llama.cpp puts a space after every added token, and SentencePiece does not.
PLAIN_TEXT = basic.TEXT.replace("<think>", "")


def changed(base, change):
    return base | change | {"model": base["model"] | change.get("model", {})}


def token_cases(model, pieces):
    def case(name, family, file, base, change):
        words = tokenizers.Tokenizer.from_str(json.dumps(changed(base, change)))
        return {"name": name, "family": family, "file": file, "change": change, "tokens": words.encode(PLAIN_TEXT).ids}

    byte_level = json.loads((basic.EXPECTED / "tokenizer.json").read_text(encoding="utf-8"))
    cases = [case(name, "mistral", "tokenizer.json", byte_level, steps) for name, steps in BYTE_LEVEL_STEPS.items()]
    for family, steps in (("mistral", {}), ("mistral", LLAMA2_STEPS), ("gemma3", GEMMA_STEPS)):
        cases.append(case("default", family, "pieces.json", pieces, steps))
    cases.append(case(None, "gemma4-large", "pieces.json", pieces, GEMMA_STEPS))
    tokens = sentencepiece.SentencePieceProcessor(model_proto=model).encode(PLAIN_TEXT, add_bos=True)
    return [*cases, {"name": "default", "family": "mistral", "file": "pieces.model", "tokens": tokens}]


def main():
    torch.set_num_threads(1)
    made_by = {"transformers": transformers.__version__, "peft": peft.__version__}
    model = pieces_model()
    pieces = pieces_json(model)
    (basic.EXPECTED / "pieces.model").write_bytes(model)
    basic.save("pieces.json", pieces)
    basic.save("family_tokens.json", {"text": PLAIN_TEXT}, token_cases(model, pieces))
    where = {"row": basic.ROW, "positions": basic.POSITIONS, "ids": list(range(basic.KEPT_LOGITS))}
    basic.save("families.json", made_by | where, [stored_case(case) for case in CASES])


if __name__ == "__main__":
    main()
