/* What `import` and `inspect` say about a GGUF as a whole. */
#pragma once

#include "base/result.h"
#include "format/model_file.h"

/* Sets the result's `model`. */
bool overview_add(snug_context *context, const model_file *model, json_t *result);
