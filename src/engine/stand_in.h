/* A stand-in for a model, from which libllama builds the same graph at almost no cost in time or memory: a sparse file
 * of zeros, with no tokenizer and only the first tokens of the vocabulary. Private to this folder. */
#pragma once

#include "engine/backend.h"
#include "format/model_writer.h"

/* The model's keys without its tokenizer, which is slow to load. */
bool stand_in_set_keys(model_writer *writer, const model_file *model, int64_t vocabulary);
/* What stands for one of ik_llama.cpp's types, all of which have rows that it fits. */
#define STAND_IN_TYPE GGML_TYPE_Q8_0
/* Free it with llama_model_free. */
struct llama_model *stand_in_load(snug_context *context, const model_file *model, int64_t vocabulary);
/* For one row on the CPU, with plain attention and an F32 cache. `hear` is asked about every node. */
struct llama_context_params stand_in_parameters(int64_t row_length, ggml_backend_sched_eval_callback hear, void *user);
struct llama_context *stand_in_start(snug_context *context, struct llama_model *loaded, int64_t row_length,
                                     ggml_backend_sched_eval_callback hear, void *user);
