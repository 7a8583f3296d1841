/* A stand-in for a model, from which libllama builds the same graph at almost no cost: a sparse file of zeros in the
 * narrowest types, with no tokenizer and a tiny vocabulary. Private to this folder. */
#pragma once

#include "base/output.h"
#include "format/model_file.h"

enum { STAND_IN_VOCABULARY = 32 };

/* The file is `partial_path`, and lasts until output_close. */
bool stand_in_write(snug_context *context, const model_file *model, output_file *file);
