/* A tensor's weights in the form that products take. */
#pragma once

#include "format/model_file.h"

/* All of them, as floats or as bf16. NULL on failure. */
const void *expand_tensor(pool *memory, const model_tensor *tensor, bool as_bf16);
