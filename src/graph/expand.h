/* A tensor's weights in the form that products take. */
#pragma once

#include "format/model_file.h"

/* All of them, as floats or as bf16. NULL on failure. */
const void *expand_tensor(pool *memory, const model_tensor *tensor, bool as_bf16, bool releases_pages);
/* Some of its rows, into `out`. */
bool expand_rows(snug_context *context, const model_tensor *tensor, int64_t first, int64_t count, bool as_bf16,
                 void *out);
