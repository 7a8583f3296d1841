/* The flags of every command that scores rows. `type` is its options struct, with members `rows` and `arithmetic`. */
#pragma once

#include "command.h"

/* clang-format off */
#define ROWS_FLAGS(type) \
    {"--panel", "P", FLAG_STRING, offsetof(type, rows.panel), "the sealed rows to score"}, \
    {"--text", "[DOMAIN=]FILE", FLAG_STRINGS, offsetof(type, rows.text), "text to score, in place of a panel"}, \
    {"-c --row-length", "N", FLAG_COUNT, offsetof(type, rows.row_length), "tokens in a row of text (default: 512)"}, \
    {"--tokens", "N", FLAG_COUNT, offsetof(type, rows.tokens), "use at most this many tokens (default: all)"}, \
    {"--score-from", "N", FLAG_OPTIONAL, offsetof(type, rows.score_from), \
     "the first scored position of each row (default: 0)"}

#define ARITHMETIC_FLAGS(type) \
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
/* clang-format on */
