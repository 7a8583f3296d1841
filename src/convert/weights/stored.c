#include "convert/weights/stored.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool is_fp8(const safetensors_tensor *tensor) {
    return tensor->type == SAFETENSORS_F8_E4M3 || tensor->type == SAFETENSORS_F8_E5M2;
}

typedef struct {
    char text[2 * CHECKPOINT_MAX_NAME];
} longer_name;

static longer_name with_ending(const char *name, const char *ending) {
    longer_name whole;
    snprintf(whole.text, sizeof whole.text, "%s%s", name, ending);
    return whole;
}

/* gpt-oss spells the names of values and of scales in the first way, and compressed-tensors in the second. */
static const char *const PACKED_ENDINGS[] = {"_blocks", "_packed"};
static const char *const SCALE_ENDINGS[] = {"_scales", "_scale", "_scale_inv"};

bool stored_exists(const checkpoint *source, const char *name) {
    bool exists = checkpoint_find(source, name);
    for (size_t i = 0; i < COUNT_OF(PACKED_ENDINGS); i++)
        exists = exists || checkpoint_find(source, with_ending(name, PACKED_ENDINGS[i]).text);
    return exists;
}

/* Axes of length 1 do not count: convolutions and some vectors have them. */
static bool has_shape(const safetensors_tensor *tensor, const int64_t *shape, int count) {
    int axis = 0;
    for (int i = 0; i <= count; i++) {
        while (axis < tensor->dimensions && tensor->shape[axis] == 1)
            axis++;
        if (i == count || shape[i] == 1)
            continue;
        if (axis == tensor->dimensions || tensor->shape[axis] != shape[i])
            return false;
        axis++;
    }
    return axis == tensor->dimensions;
}

static bool fail_shape(snug_context *context, const stored_tensor *stored) {
    return fail(context,
                "the shape of tensor %s disagrees with config.json, by which it has %" PRId64 " rows of %" PRId64,
                stored->values->name, stored->rows, stored->columns);
}

static bool check_mxfp4(snug_context *context, stored_tensor *stored) {
    int64_t block = ggml_blck_size(GGML_TYPE_MXFP4), blocks = stored->columns / block;
    const safetensors_tensor *scales = stored->scales;
    stored->type = GGML_TYPE_MXFP4;
    stored->transposed = false;
    if (stored->values->type != SAFETENSORS_U8 || !scales ||
        (scales->type != SAFETENSORS_U8 && scales->type != SAFETENSORS_F8_E8M0))
        return fail(context, "tensor %s is packed, but not as MXFP4 with its scales", stored->values->name);
    return (stored->columns % block == 0 && has_shape(scales, (int64_t[]){stored->matrices, stored->rows, blocks}, 3) &&
            (has_shape(stored->values, (int64_t[]){stored->matrices, stored->rows, blocks, block / 2}, 4) ||
             has_shape(stored->values, (int64_t[]){stored->matrices, stored->rows, stored->columns / 2}, 3))) ||
           fail_shape(context, stored);
}

/* A scale serves a block of the size that config.json gives, or else a row, or else a whole matrix. */
static bool check_fp8(snug_context *context, const architecture *model, stored_tensor *stored) {
    const int64_t blocks[][2] = {
        {model->block_rows, model->block_columns}, {1, stored->columns}, {stored->rows, stored->columns}};
    const safetensors_tensor *scales = stored->scales;
    stored->type = GGML_TYPE_BF16;
    if (!scales || stored->transposed || (safetensors_ggml_type(scales) < 0 && scales->type != SAFETENSORS_F8_E8M0))
        return fail(context, "tensor %s is FP8, and has no scales that snug can read", stored->values->name);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        int64_t rows = stored->block_rows = blocks[i][0], columns = stored->block_columns = blocks[i][1];
        if (rows && columns &&
            has_shape(scales,
                      (int64_t[]){stored->matrices, (stored->rows + rows - 1) / rows,
                                  (stored->columns + columns - 1) / columns},
                      3))
            return true;
    }
    return fail(context, "the shape of tensor %s fits neither its weights nor the blocks in config.json", scales->name);
}

static const safetensors_tensor *take_any(checkpoint *source, const char *name, const char *const *endings,
                                          size_t count) {
    const safetensors_tensor *found = NULL;
    for (size_t i = 0; !found && i < count; i++)
        found = checkpoint_take(source, with_ending(name, endings[i]).text);
    return found;
}

bool stored_take(checkpoint *source, const architecture *model, const char *name, const char *updated_as,
                 stored_tensor *stored) {
    snug_context *context = source->memory.context;
    const safetensors_tensor *values = stored->values = checkpoint_take(source, name);
    if (!values || is_fp8(values))
        stored->scales = take_any(source, name, SCALE_ENDINGS, COUNT_OF(SCALE_ENDINGS));
    if (!values) {
        stored->values = take_any(source, name, PACKED_ENDINGS, COUNT_OF(PACKED_ENDINGS));
        return check_mxfp4(context, stored);
    }
    if ((stored->type = safetensors_ggml_type(values)) < 0 && !is_fp8(values))
        return fail(context, "tensor %s is %s, and snug converts F32, F16, BF16, FP8 and MXFP4", values->name,
                    values->type_name);
    int64_t sides[] = {stored->rows, stored->columns};
    if (!has_shape(values, (int64_t[]){stored->matrices, sides[stored->transposed], sides[!stored->transposed]}, 3))
        return fail_shape(context, stored);
    return (!is_fp8(values) || check_fp8(context, model, stored)) &&
           (stored->matrices > 1 || !string_ends_with(updated_as, ".weight") ||
            adapter_take_update(source, updated_as, stored->rows, stored->columns, &stored->update));
}
