/* The groups of flags that several commands take. `type` is a command's struct of options. */
#pragma once

#include "command.h"

/* clang-format off */
#define ROWS_FLAGS(type) HEADING("Text to score"), \
    {"--panel", "P", FLAG_STRING, offsetof(type, rows.panel), "the sealed rows to score"}, \
    {"--text", "[DOMAIN=]FILE", FLAG_STRINGS, offsetof(type, rows.text), "text to score, in place of a panel"}, \
    {"-c --row-length", "N", FLAG_COUNT, offsetof(type, rows.row_length), "tokens in a row of text (default: 512)"}, \
    {"--tokens", "N", FLAG_COUNT, offsetof(type, rows.tokens), "use at most this many tokens (default: all)"}, \
    {"--score-from", "N", FLAG_OPTIONAL, offsetof(type, rows.score_from), \
     "the first scored position of each row (default: 1)"}

#define ARITHMETIC_FLAGS(type) HEADING("How models run"), \
    {"--activations", "KIND", FLAG_STRING, offsetof(type, arithmetic.activations), \
     "q8, as llama.cpp's CPU kernels round them (the default), or float"}, \
    {"--engine", NULL, FLAG_SWITCH, offsetof(type, arithmetic.engine), "run models in libllama itself"}, \
    {"-ngl --n-gpu-layers", "N", FLAG_OPTIONAL, offsetof(type, arithmetic.gpu_layers), \
     "with --engine: layers on the GPU (default: 0)"}, \
    {"-fa --flash-attn", "on|off|auto", FLAG_STRING, offsetof(type, arithmetic.flash_attention), \
     "with --engine: flash attention (default: auto)"}, \
    {"-ctk --cache-type-k", "TYPE", FLAG_STRING, offsetof(type, arithmetic.cache_type_k), \
     "with --engine: the K cache of the model under test (default: f16)"}, \
    {"-ctv --cache-type-v", "TYPE", FLAG_STRING, offsetof(type, arithmetic.cache_type_v), \
     "with --engine: its V cache (default: f16)"}

#define CALIBRATION_FLAGS(type, default_tokens) HEADING("Calibration"), \
    {"--calibration", "FILE", FLAG_STRINGS, offsetof(type, calibration.text), \
     "text to calibrate on; may repeat, and may be built-in (the default)"}, \
    {"--tokens", "N", FLAG_COUNT, offsetof(type, calibration.tokens), "its tokens (default: " default_tokens ")"}, \
    {"--row-length", "N", FLAG_COUNT, offsetof(type, calibration.row_length), "tokens in a row (default: 512)"}, \
    {"--vocab-sweep", NULL, FLAG_SWITCH, offsetof(type, calibration.vocabulary_sweep), "also use every token once"}, \
    {"--work", "FOLDER", FLAG_STRING, offsetof(type, calibration.work), "keep the curvature here, for later runs"}

#define DECISION_FLAGS(type) HEADING("Decision rows"), \
    {"--decisions", "FILE", FLAG_STRING, offsetof(type, decisions.path), \
     "JSON Lines of prompts with options or answers, in place of running text"}, \
    {"--pointer-head", "FILE", FLAG_STRING, offsetof(type, decisions.pointer_head), \
     "safetensors that score the rows with marks"}, \
    {"--temperature", "T", FLAG_REAL, offsetof(type, decisions.temperature), \
     "of the pointer head (default: its own, or 2.40605)"}

#define RED_FLAG(type) \
    {"--red", "[NAME=]FILE", FLAG_STRINGS, offsetof(type, decisions.red), \
     "perturbed decision rows, which must break the rule"}

#define RULE_FLAGS(type) \
    {"--rule", "R", FLAG_STRING, offsetof(type, rule), "a file of bounds, or the built-in kev (required)"}, \
    {"--calibration", "FILE", FLAG_STRINGS, offsetof(type, calibration), \
     "text that calibrated the candidate, if it does not say so itself"}
/* clang-format on */
