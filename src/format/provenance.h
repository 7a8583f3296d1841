/* Whether a model is as its makers published it, or has been quantized since. */
#pragma once

#include "format/model_file.h"

/* A model of experts with no blocks but MXFP4's, as gpt-oss is published, is an original. */
bool model_is_quantized(const model_file *model);
/* The same for a file that has a model's keys and its head, but no other weights. */
bool model_keys_say_quantized(const model_file *file);
