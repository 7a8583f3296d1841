#include "format/imatrix_formats.h"

#include "format/model_layout.h"
#include "format/tensor_use.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

imatrix_entry *imatrix_add(imatrix *matrix, const char *name, int64_t columns, int64_t matrices) {
    pool *memory = &matrix->memory;
    imatrix_entry *entries = pool_grow(memory, matrix->entries, matrix->count, sizeof *entries);
    imatrix_entry entry = {pool_string(memory, name, strlen(name)), columns, matrices,
                           pool_alloc(memory, matrices, columns * sizeof(float)), POOL_ARRAY(memory, double, matrices)};
    if (memory->failed)
        return NULL;
    matrix->entries = entries;
    entries[matrix->count] = entry;
    return &entries[matrix->count++];
}

bool imatrix_add_dataset(imatrix *matrix, const char *name, uint64_t length) {
    const char **datasets = pool_grow(&matrix->memory, matrix->datasets, matrix->dataset_count, sizeof *datasets);
    const char *copy = pool_string(&matrix->memory, name, length);
    if (!datasets || !copy)
        return false;
    datasets[matrix->dataset_count++] = copy;
    matrix->datasets = datasets;
    return true;
}

bool imatrix_set_means(const imatrix *matrix, imatrix_entry *entry, int64_t index, const uint8_t *sums,
                       double divisor) {
    float *means = entry->means + index * entry->columns;
    memcpy(means, sums, entry->columns * sizeof *means);
    for (int64_t column = 0; column < entry->columns; column++) {
        means[column] = divisor > 0 ? (float)(means[column] / divisor) : 1;
        if (!isfinite(means[column]) || means[column] < 0)
            return fail(matrix->memory.context,
                        "%s: the entry for %s holds %g, which is no mean square; the file is damaged", matrix->path,
                        entry->name, means[column]);
    }
    return true;
}

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const imatrix_entry *)a)->name, ((const imatrix_entry *)b)->name);
}

bool imatrix_index(imatrix *matrix) {
    if (!matrix->count)
        return fail(matrix->memory.context, "%s holds no importance data", matrix->path);
    qsort(matrix->entries, matrix->count, sizeof *matrix->entries, compare_entries);
    for (size_t i = 1; i < matrix->count; i++)
        if (compare_entries(&matrix->entries[i - 1], &matrix->entries[i]) == 0)
            return fail(matrix->memory.context, "%s has two entries for %s", matrix->path, matrix->entries[i].name);
    return true;
}

imatrix_entry *imatrix_find(const imatrix *matrix, const char *name) {
    return bsearch(&(imatrix_entry){.name = name}, matrix->entries, matrix->count, sizeof *matrix->entries,
                   compare_entries);
}

static bool all_ones(const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 1)
            return false;
    return true;
}

double imatrix_most_tokens(const imatrix_entry *entry) {
    double most = 0;
    for (int64_t i = 0; i < entry->matrices; i++)
        most = MAX(most, entry->counts[i]);
    return most;
}

bool imatrix_reshape(imatrix *matrix, imatrix_entry *entry, int64_t matrices) {
    if (entry->matrices == matrices)
        return true;
    double *counts = POOL_ARRAY(&matrix->memory, double, matrices), most = imatrix_most_tokens(entry);
    if (!counts)
        return false;
    int64_t columns = entry->columns * entry->matrices / matrices;
    /* Ones are what both tools store for an expert that no token reached. */
    for (int64_t i = 0; i < matrices; i++)
        counts[i] = all_ones(entry->means + i * columns, columns) ? 0 : most;
    *entry = (imatrix_entry){entry->name, columns, matrices, entry->means, counts};
    return true;
}

int imatrix_last_layer(const imatrix *matrix) {
    int last = -1;
    for (size_t i = 0; i < matrix->count; i++) {
        int layer = model_tensor_role(matrix->entries[i].name).layer;
        last = MAX(last, layer);
    }
    return last;
}

static bool repeat_entry(imatrix *matrix, imatrix_entry *entry, int64_t matrices) {
    float *means = pool_alloc(&matrix->memory, matrices, entry->columns * sizeof *means);
    double *counts = POOL_ARRAY(&matrix->memory, double, matrices);
    if (!means || !counts)
        return false;
    for (int64_t i = 0; i < matrices; i++) {
        memcpy(means + i * entry->columns, entry->means, entry->columns * sizeof *means);
        counts[i] = entry->counts[0];
    }
    *entry = (imatrix_entry){entry->name, entry->columns, matrices, means, counts};
    return true;
}

/* For matrices that the file stores as one, llama-imatrix records each, and llama-quantize wants one entry for all. */
static bool match_entry(imatrix *matrix, imatrix_entry *entry, const model_tensor *tensor) {
    int64_t matrices = tensor->shape[2] * tensor->shape[3];
    if (model_tensor_as_stored(tensor).shape[2] < tensor->shape[2] && entry->matrices == 1 &&
        entry->columns == tensor->shape[0])
        return repeat_entry(matrix, entry, matrices);
    if (entry->columns * entry->matrices == tensor->shape[0] * matrices &&
        (entry->matrices == matrices || entry->matrices == 1 || matrix->format == IMATRIX_DAT))
        return imatrix_reshape(matrix, entry, matrices);
    return fail(matrix->memory.context,
                "%s is for another model: it has %" PRId64 " x %" PRId64
                " values for %s, where this model needs %" PRId64 " x %" PRId64,
                matrix->path, entry->matrices, entry->columns, entry->name, matrices, tensor->shape[0]);
}

/* llama-imatrix files a weight that the graph reshapes into groups of rows as "NAME (reshaped)", with means for each
 * group. Their average serves the whole tensor. */
static bool adopt_reshaped_entries(imatrix *matrix, const model_file *model) {
    const imatrix sorted = *matrix;
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        char name[2 * GGML_MAX_NAME];
        snprintf(name, sizeof name, "%s (reshaped)", tensor->name);
        const imatrix_entry *grouped = imatrix_find(&sorted, name);
        model_tensor stored = model_tensor_as_stored(tensor);
        if (!grouped || imatrix_find(&sorted, tensor->name) || stored.shape[2] * stored.shape[3] != 1)
            continue;
        int64_t columns = tensor->shape[0], groups = grouped->columns * grouped->matrices / columns;
        if (groups * columns != grouped->columns * grouped->matrices || stored.shape[1] % groups != 0)
            continue;
        imatrix_entry *entry = imatrix_add(matrix, tensor->name, columns, 1);
        if (!entry)
            return false;
        entry->counts[0] = grouped->counts[0];
        for (int64_t i = 0; i < groups * columns; i++)
            entry->means[i % columns] += grouped->means[i] / (float)groups;
    }
    return imatrix_index(matrix);
}

/* Some strangers are allowed: ik_llama.cpp records tensors that it merges while loading. So are a few missing layers:
 * a header does not always say which never run. */
bool imatrix_match_model(imatrix *matrix, const model_file *model) {
    snug_context *context = matrix->memory.context;
    int layers = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        int layer = model_tensor_role(model->tensors[i].name).layer;
        layers = MAX(layers, layer + 1);
    }
    if (!adopt_reshaped_entries(matrix, model))
        return false;
    size_t strangers = 0;
    for (size_t i = 0; i < matrix->count; i++) {
        imatrix_entry *entry = &matrix->entries[i];
        const model_tensor *tensor = model_find_tensor(model, entry->name);
        if (tensor && !match_entry(matrix, entry, tensor))
            return false;
        if (!tensor && (++strangers > matrix->count / 3 || model_tensor_role(entry->name).layer >= layers))
            return fail(context, "%s is for another model: this one has no tensor %s", matrix->path, entry->name);
    }
    int covered = imatrix_last_layer(matrix) + 1, running = model_layers_that_run(model);
    return covered >= MIN(running, layers - layers / 8) ||
           fail(context, "%s is for another model: it has no entry from blk.%d on, and this model runs %d layers",
                matrix->path, covered, running);
}

void imatrix_free(imatrix *matrix) {
    pool_free(&matrix->memory);
    *matrix = (imatrix){0};
}

bool imatrix_write_sums(output_file *file, const imatrix_entry *entry, int64_t index, double factor) {
    float sums[4096];
    const float *means = entry->means + index * entry->columns;
    for (int64_t first = 0; first < entry->columns; first += COUNT_OF(sums)) {
        int64_t count = MIN((int64_t)COUNT_OF(sums), entry->columns - first);
        for (int64_t i = 0; i < count; i++)
            if (!isfinite(sums[i] = (float)(means[first + i] * factor)))
                return fail(file->memory.context, "the sums for %s are too large for the file's 32-bit floats",
                            entry->name);
        if (!output_write(file, sums, count * sizeof *sums))
            return false;
    }
    return true;
}
