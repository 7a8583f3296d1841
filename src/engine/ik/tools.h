/* ik_llama.cpp's own programs, from the folder in the settings. libllama cannot load a file with its types, so they
 * stand in for it, on the CPU. */
#pragma once

#include "base/output.h"
#include "engine/generation.h"
#include "format/base_file.h"

/* Fails for a model with ik_llama.cpp's types. `use` completes "libllama cannot ...". */
bool ik_refuse(snug_context *context, const model_file *model, const char *use);

bool ik_has_tools(const snug_context *context);
/* Before the long work: refuses a folder, if one is named, whose llama-perplexity is missing or is llama.cpp's. */
bool ik_check_tools(snug_context *context);

/* The model's mean KLD from a base file in a scratch file, by llama-perplexity. Infinite if that prints a NaN. */
bool ik_measure_kld(const model_file *model, const output_file *base, base_file_shape shape, double *kld);
/* As generate_replies, by one run of llama-cli for each prompt. */
generated_reply *ik_generate_replies(pool *memory, const model_file *model, const tokenizer *words,
                                     const generation_job *job);
