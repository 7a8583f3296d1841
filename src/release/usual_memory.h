/* What a downloader needs in order to pick a file: the memory that it takes when served in a usual way. */
#pragma once

#include "format/model_file.h"

typedef struct {
    int64_t context_length;
    uint64_t bytes; /* on a CPU, with one slot and no prompt cache, and without a margin */
} usual_memory;

/* For the model with one of `types` for each tensor. */
bool usual_memory_project(snug_context *context, const model_file *model, const tensor_type *types, usual_memory *out);
