#include "curvature/file.h"

#include "base/seal.h"
#include "format/model_writer.h"
#include "format/protected_tensor.h"

#include <stdio.h>
#include <string.h>

enum { STORED_COUNT = FIXED_MOMENTS + SITE_MAX_WEIGHTS, LARGEST_FULL_OUTPUT = 4096 };

/* A full G pays where a matrix narrows, as into the residual stream or attention's heads. The wide outputs that feed a
 * gated unit are nearly uncorrelated, and would cost the most. */
site_moments site_moments_shape(const tap_site *site, int64_t model_width) {
    int64_t columns = site->weights[0]->shape[0];
    site_moments sums = {{.size = columns, .is_full = true}, {.size = 2 * columns}, {.size = TOTAL_COUNT}, {{0}}};
    for (int i = 0; i < site->weight_count; i++) {
        int64_t rows = site->weights[i]->shape[1];
        bool is_full = site->use == USE_PRODUCT && site->matrices == 1 && rows <= MIN(model_width, LARGEST_FULL_OUTPUT);
        if (!tensor_protection(site->weights[i]))
            sums.outputs[i] = (moment){NULL, rows, is_full};
    }
    return sums;
}

static int64_t stored_floats(const moment *sum) {
    return sum->is_full ? sum->size * (sum->size + 1) / 2 : sum->size;
}

uint64_t curvature_file_bytes(const site_moments *sums, int64_t matrices) {
    uint64_t bytes = 4096;
    for (int i = 0; i < STORED_COUNT; i++)
        bytes += stored_floats(site_moment(sums, i)) * matrices * sizeof(float);
    return bytes;
}

char *curvature_file_path(pool *memory, const char *folder, int site) {
    return pool_format(memory, "%s/site-%05d.gguf", folder, site);
}

/* Packs in place: the sums are not needed afterwards. */
static bool write_moment(output_file *file, const moment *sum, int64_t matrices) {
    float *packed = sum->values;
    for (int64_t row = 0; sum->is_full && row < matrices * sum->size; row++) {
        memmove(packed, sum->values + row * sum->size, (row % sum->size + 1) * sizeof *packed);
        packed += row % sum->size + 1;
    }
    return output_write(file, sum->values, stored_floats(sum) * matrices * sizeof *packed) && model_write_padding(file);
}

bool curvature_file_write(snug_context *context, const char *path, const site_moments *sums, int64_t matrices) {
    static const char *const names[] = {"input", "noise", "tokens"};
    model_writer writer = {.memory = {.context = context}};
    for (int i = 0; i < STORED_COUNT; i++) {
        char output_name[24];
        snprintf(output_name, sizeof output_name, "output.%d", i - FIXED_MOMENTS);
        int64_t shape[] = {stored_floats(site_moment(sums, i)), matrices};
        if (shape[0] > 0)
            model_add_tensor(&writer, i < FIXED_MOMENTS ? names[i] : output_name, GGML_TYPE_F32, 2, shape);
    }
    output_file file;
    bool ok = output_open(context, path, &file) && model_write_header(&writer, &file);
    for (int i = 0; ok && i < STORED_COUNT; i++)
        ok = write_moment(&file, site_moment(sums, i), matrices);
    ok = ok && seal_append(&file) && output_commit(&file);
    output_close(&file);
    model_writer_free(&writer);
    return ok;
}

static bool unpack(pool *memory, const float *stored, int64_t count, int64_t size, curvature_side *out) {
    *out = (curvature_side){.size = size};
    if (count == size) {
        out->diagonal = pool_copy(memory, stored, size * sizeof *stored);
        return out->diagonal;
    }
    float *diagonal = POOL_ARRAY(memory, float, size), *matrix = POOL_ARRAY(memory, float, size *size);
    if (!diagonal || !matrix)
        return false;
    for (int64_t row = 0; row < size; stored += ++row) {
        memcpy(matrix + row * size, stored, (row + 1) * sizeof *stored);
        diagonal[row] = stored[row];
    }
    *out = (curvature_side){size, diagonal, .matrix = matrix};
    return true;
}

bool curvature_file_read(pool *memory, const char *folder, int site, const char *name, int64_t matrix, int64_t size,
                         curvature_side *out) {
    model_file file = {0};
    const char *path = curvature_file_path(memory, folder, site);
    bool ok = path && model_open(memory->context, path, MODEL_WITH_DATA, &file);
    const model_tensor *stored = ok ? model_find_tensor(&file, name) : NULL;
    if (stored && stored->type.id == GGML_TYPE_F32 && matrix < stored->shape[1] &&
        (stored->shape[0] == size || stored->shape[0] == size * (size + 1) / 2))
        ok = unpack(memory, (const float *)stored->data + matrix * stored->shape[0], stored->shape[0], size, out);
    else
        ok = ok && fail(memory->context, "%s is not this model's curvature; remove the work folder", path);
    model_close(&file);
    return ok;
}
