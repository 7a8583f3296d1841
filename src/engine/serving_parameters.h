/* Serving settings as libllama takes them. Private to this folder. */
#pragma once

#include "engine/backend.h"
#include "engine/serving.h"

/* Every override in force, those for experts included. `*count` may be 0. NULL when memory is out. */
const engine_override *serving_all_overrides(pool *memory, const engine_serving *serving, size_t *count);
/* Without a GPU that is absent. The lists that it points to are in `memory`: check memory->failed. */
struct llama_model_params serving_model_parameters(pool *memory, const engine_serving *serving);
enum llama_flash_attn_type serving_flash_type(flash_mode mode);
struct llama_context_params serving_context_parameters(const engine_serving *serving);
