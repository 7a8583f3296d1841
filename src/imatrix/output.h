/* What the commands that write an importance matrix share. */
#pragma once

#include "base/result.h"
#include "format/imatrix.h"

/* From `name`, "gguf" or "dat", or if that is NULL from the output's extension. Refuses a missing output. */
bool imatrix_choose_format(snug_context *context, const char *name, const char *output, imatrix_format *format);
/* Sets `format`, `entries`, `chunks`, `chunk_size`, `datasets` and `experts_without_data`. */
bool imatrix_describe(const imatrix *matrix, imatrix_format format, json_t *result);
/* Saves and describes it, and sets `output`. */
bool imatrix_publish(const imatrix *matrix, const char *path, imatrix_format format, json_t *result);
