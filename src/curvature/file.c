#include "curvature/file.h"

#include "base/seal.h"
#include "format/model_writer.h"
#include "format/protected_tensor.h"
#include "kernel/cholesky.h"

#include <string.h>

enum { LARGEST_FULL_OUTPUT = 4096 };

double total_of(const float *totals, int64_t matrices, int which) {
    double total = 0;
    for (int64_t matrix = 0; matrix < matrices; matrix++)
        total += totals[matrix * TOTAL_COUNT + which];
    return total;
}

double moment_trace(const moment *sum, const float *values) {
    double trace = 0;
    for (int64_t i = 0; i < sum->size; i++)
        trace += values[sum->is_full ? i * (sum->size + 1) : i];
    return trace;
}

bool parts_join(snug_context *context, const summed_part *parts, int count, int owner) {
    for (int i = 0; i < count; i++)
        if (parts[i].size && !team_sum(context, parts[i].kind, parts[i].bytes, parts[i].size, owner))
            return false;
    return true;
}

/* A full G pays where a matrix narrows, as into the residual stream or attention's heads. The wide outputs that feed a
 * gated unit are nearly uncorrelated, and would cost the most. */
site_moments site_moments_shape(const tap_site *site, int64_t model_width) {
    int64_t columns = site->weights[0]->shape[0];
    site_moments sums = {{.size = 2 * columns}, {.size = TOTAL_COUNT}, {.size = columns}, {{0}}};
    for (int i = 0; i < site->weight_count; i++) {
        int64_t rows = site->weights[i]->shape[1];
        bool is_full = site->use == USE_PRODUCT && site->matrices == 1 && rows <= MIN(model_width, LARGEST_FULL_OUTPUT);
        if (!tensor_protection(site->weights[i]))
            sums.outputs[i] = (moment){NULL, rows, is_full};
    }
    return sums;
}

char *curvature_file_path(pool *memory, const char *folder, int site) {
    return pool_format(memory, "%s/site-%05d.gguf", folder, site);
}

char *curvature_input_path(pool *memory, const char *folder, int site) {
    return pool_format(memory, "%s/site-%05d-input.gguf", folder, site);
}

stored_array moment_pack(const char *name, const moment *sum, int64_t matrices) {
    float *packed = sum->values;
    for (int64_t row = 0; sum->is_full && row < matrices * sum->size; row++) {
        memmove(packed, sum->values + row * sum->size, (row % sum->size + 1) * sizeof *packed);
        packed += row % sum->size + 1;
    }
    return (stored_array){name, GGML_TYPE_F32, moment_stored_floats(sum), matrices, sum->values};
}

bool curvature_file_write(snug_context *context, const char *path, const stored_array *arrays, size_t count) {
    model_writer writer = {.memory = {.context = context}};
    for (const stored_array *array = arrays; array < arrays + count; array++)
        if (array->length > 0)
            model_add_tensor(&writer, array->name, array->type, 2, (int64_t[]){array->length, array->rows});
    output_file file;
    bool ok = output_open(context, path, &file) && model_write_header(&writer, &file);
    for (const stored_array *array = arrays; ok && array < arrays + count; array++) {
        tensor_type type = tensor_type_of(array->type);
        ok = output_write(&file, array->values, tensor_type_row_bytes(&type, array->length) * array->rows) &&
             model_write_padding(&file);
    }
    ok = ok && seal_append(&file) && output_commit(&file);
    output_close(&file);
    model_writer_free(&writer);
    return ok;
}

static bool unpack(pool *memory, const float *stored, int64_t count, int64_t size, bool stays_packed,
                   curvature_side *out) {
    *out = (curvature_side){.size = size};
    if (count == size) {
        out->diagonal = pool_copy(memory, stored, size * sizeof *stored);
        return out->diagonal;
    }
    float *diagonal = POOL_ARRAY(memory, float, size),
          *matrix = POOL_ARRAY(memory, float, triangle_row(size, stays_packed, size));
    if (!diagonal || !matrix)
        return false;
    for (int64_t row = 0; row < size; stored += ++row) {
        memcpy(matrix + triangle_row(size, stays_packed, row), stored, (row + 1) * sizeof *stored);
        diagonal[row] = stored[row];
    }
    *out = (curvature_side){size, diagonal, matrix, .is_packed = stays_packed};
    return true;
}

bool curvature_file_refuse(const model_file *file) {
    return fail(file->memory.context, "%s is not this model's curvature; remove the work folder", file->paths[0]);
}

bool curvature_file_side(pool *memory, const model_file *file, const char *name, int64_t matrix, int64_t size,
                         curvature_side *out) {
    const model_tensor *stored = model_find_tensor(file, name);
    if (!stored || stored->type.id != GGML_TYPE_F32 || matrix >= stored->shape[1] ||
        (stored->shape[0] != size && stored->shape[0] != size * (size + 1) / 2))
        return curvature_file_refuse(file);
    /* H is the largest thing that rounding holds beside its factor, and is only read. */
    return unpack(memory, (const float *)stored->data + matrix * stored->shape[0], stored->shape[0], size,
                  strcmp(name, "input") == 0, out);
}

bool curvature_file_read(pool *memory, const char *folder, int site, const char *name, int64_t matrix, int64_t size,
                         curvature_side *out) {
    model_file file = {0};
    const char *path = curvature_file_path(memory, folder, site);
    bool ok = path && model_open(memory->context, path, MODEL_WITH_DATA, &file) &&
              curvature_file_side(memory, &file, name, matrix, size, out);
    model_close(&file);
    return ok;
}

const float *curvature_totals(pool *memory, const char *folder, int site, int64_t matrices) {
    curvature_side stored;
    return curvature_file_read(memory, folder, site, "tokens", 0, matrices * TOTAL_COUNT, &stored) ? stored.diagonal
                                                                                                   : NULL;
}
