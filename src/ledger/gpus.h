/* Which GPUs serve a model, and each one's share of its layers. */
#pragma once

#include "engine/sizes.h"

/* Fills `gpus` and `split`. A GPU's `free_bytes` are its --vram, if that is given. GPUs with a --vram are taken to be
 * elsewhere unless this machine has them all. */
bool gpus_choose(snug_context *context, const snug_serving *given, engine_serving *engine);
/* The index, or -1. Case does not count. */
int gpus_find(const engine_gpu *gpus, int count, const char *name, size_t length);
/* They are elsewhere, and the user gave no names for them. */
bool gpus_are_unnamed(const engine_serving *engine);
/* The first `count` names, as --device takes them. */
const char *gpus_names(pool *memory, const engine_gpu *gpus, int count);
/* As -ts takes it. */
const char *gpus_split_word(pool *memory, const engine_serving *engine);
/* The layer that a weight moves with. The head is the one after the last. */
int64_t gpus_layer_of(const engine_sizer *sizer, const placed_weight *weight);
