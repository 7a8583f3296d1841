/* What the linked llama.cpp's llama-quantize would do: its choice of types, and its rounding. */
#pragma once

#include "format/model_file.h"

typedef struct {
    const model_tensor *source;
    int type;
} quantized_tensor;

/* Each tensor's type under the preset with this general.file_type, given an importance matrix. They come in the order
 * in which llama-quantize writes them. */
const quantized_tensor *engine_preset_types(pool *memory, const model_file *model, uint32_t file_type);
bool engine_needs_importance(int type);
/* `importance` is [columns], or NULL. Any thread may call it. */
bool engine_quantize_rows(snug_context *context, int type, const float *values, int64_t rows, int64_t columns,
                          const float *importance, void *bytes);
