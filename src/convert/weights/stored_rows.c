/* Reading the rows of a stored tensor. */
#include "convert/weights/stored.h"

#include "kernel/rows.h"

#include <string.h>

enum { MXFP4_BYTES = 16, MXFP4_NAN = 255 };

/* The checkpoint puts neighbours in a byte. ggml pairs each value with the one 16 later, behind the block's scale. */
static bool repack_mxfp4(snug_context *context, const stored_tensor *stored, int64_t row, uint8_t *out) {
    int64_t blocks = stored->columns / 2 / MXFP4_BYTES;
    const uint8_t *in = stored->values->data + row * blocks * MXFP4_BYTES,
                  *scales = stored->scales->data + row * blocks;
    for (int64_t block = 0; block < blocks; block++, in += MXFP4_BYTES) {
        *out++ = scales[block];
        for (int i = 0; i < MXFP4_BYTES / 2; i++) {
            uint8_t early = in[i], late = in[i + MXFP4_BYTES / 2];
            *out++ = (uint8_t)((early & 0x0f) | late << 4);
            *out++ = (uint8_t)(early >> 4 | (late & 0xf0));
        }
    }
    return !memchr(scales, MXFP4_NAN, blocks) ||
           fail_as(context, ERROR_NOT_FINITE, "tensor %s holds a NaN; the model is damaged", stored->scales->name);
}

static bool read_fp8(row_reader *reader, int64_t row, float *restrict values) {
    const stored_tensor *stored = reader->stored;
    int64_t columns = stored->columns, width = stored->block_columns, across = (columns + width - 1) / width;
    int64_t down = (stored->rows + stored->block_rows - 1) / stored->block_rows;
    int64_t first = (row / stored->rows * down + row % stored->rows / stored->block_rows) * across;
    if (!reader->scales) {
        reader->scales_first = -1;
        safetensors_byte_values(stored->values->type, reader->byte_values);
        if (!(reader->scales = POOL_ARRAY(&reader->memory, float, across)))
            return false;
    }
    if (first != reader->scales_first &&
        !safetensors_read_floats(reader->memory.context, stored->scales, first, across, reader->scales))
        return false;
    reader->scales_first = first;
    const uint8_t *bytes = stored->values->data + row * columns;
    for (int64_t block = 0; block < across; block++) {
        float scale = reader->scales[block];
        int64_t end = MIN(columns, (block + 1) * width);
#pragma omp simd
        for (int64_t i = block * width; i < end; i++)
            values[i] = reader->byte_values[bytes[i]] * scale;
    }
    return true;
}

/* Line `line` of a matrix of that shape, which lies `transposed` from element `start` on. */
static bool read_line(snug_context *context, const safetensors_tensor *tensor, bool transposed, int64_t start,
                      int64_t line, int64_t lines, int64_t length, float *values) {
    return transposed ? safetensors_read_spaced(context, tensor, start + line, lines, length, values)
                      : safetensors_read_floats(context, tensor, start + line * length, length, values);
}

static bool prepare_update(row_reader *reader) {
    const low_rank_update *update = &reader->stored->update;
    int64_t columns = reader->stored->columns;
    reader->change = POOL_ARRAY(&reader->memory, float, columns + update->rank);
    reader->right = POOL_ARRAY(&reader->memory, float, update->rank *columns);
    bool ok = !reader->memory.failed;
    for (int64_t k = 0; ok && k < update->rank; k++)
        ok = read_line(reader->memory.context, update->right, update->transposed, 0, k, update->rank, columns,
                       reader->right + k * columns);
    return ok;
}

static bool add_update(row_reader *reader, int64_t row, float *values) {
    snug_context *context = reader->memory.context;
    const row_kernels *kernels = KERNELS(row_kernels, context->cpu);
    const low_rank_update *update = &reader->stored->update;
    int64_t columns = reader->stored->columns;
    if (!reader->right && !prepare_update(reader))
        return false;
    float *left = reader->change + columns, length = 0;
    if (!read_line(context, update->left, update->transposed, 0, row, reader->stored->rows, update->rank, left))
        return false;
    memset(reader->change, 0, columns * sizeof *reader->change);
    for (int64_t k = 0; k < update->rank; k++)
        kernels->add_scaled(reader->change, reader->right + k * columns, left[k], columns);
    kernels->add_scaled(values, reader->change, update->scale, columns);
    if (!update->magnitudes)
        return true;
    if (!safetensors_read_floats(context, update->magnitudes, row, 1, &length))
        return false;
    kernels->scale(values, values, length / sqrtf(kernels->dot(values, values, columns)), 0, columns);
    return true;
}

bool stored_read_row(row_reader *reader, int64_t row, int type, void *out) {
    snug_context *context = reader->memory.context;
    const stored_tensor *stored = reader->stored;
    int64_t columns = stored->columns, within = row % stored->rows;
    if (type == GGML_TYPE_MXFP4)
        return repack_mxfp4(context, stored, row, out);
    if (type == safetensors_ggml_type(stored->values) && !stored->transposed && !stored->update.left) {
        size_t bytes = ggml_row_size(type, columns);
        memcpy(out, stored->values->data + row * bytes, bytes);
        return true;
    }
    if (!reader->values && !(reader->values = POOL_ARRAY(&reader->memory, float, columns)))
        return false;
    float *values = type == GGML_TYPE_F32 ? out : reader->values;
    if (!(stored->scales ? read_fp8(reader, row, values)
                         : read_line(context, stored->values, stored->transposed, (row - within) * columns, within,
                                     stored->rows, columns, values)) ||
        (stored->update.left && !add_update(reader, row, values)))
        return false;
    if (type == GGML_TYPE_BF16)
        KERNELS(row_kernels, context->cpu)->to_bf16(out, values, columns);
    if (type == GGML_TYPE_F16)
        ggml_fp32_to_fp16_row(values, out, columns);
    return true;
}

void stored_release(const stored_tensor *stored) {
    const safetensors_tensor *parts[] = {stored->values, stored->scales, stored->update.left, stored->update.right};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i])
            file_release_pages(parts[i]->data, parts[i]->bytes);
}
