/* llama.cpp's convert_hf_to_gguf.py, for the checkpoints that snug does not convert itself. */
#pragma once

#include "convert/checkpoint.h"

/* What else it may read of a checkpoint. */
extern const snug_strings STOCK_CONVERTER_FILES;

/* After a failure with source->is_foreign: forgets the error and gives its cause, if a converter is on offer. If not,
 * adds the commands to the error. `hub_name` is NULL for a user's folder. */
const char *stock_converter_take_over(checkpoint *source, const char *hub_name);
/* Whether it starts, and has the checkpoint's class. */
bool stock_converter_check(const checkpoint *source);
/* `type` is ggml's F32, F16 or BF16, and `bytes` a guess at the file's size. */
bool stock_converter_run(const checkpoint *source, const char *name, int type, uint64_t bytes, const char *path);
