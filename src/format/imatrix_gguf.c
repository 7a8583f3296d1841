/* An importance matrix as a GGUF: NAME.in_sum2 [matrices × columns] holds sums of squares, NAME.counts their tokens. */
#include "format/imatrix_formats.h"
#include "format/model_writer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const char SUMS[] = ".in_sum2", COUNTS[] = ".counts";
static const char DATASETS[] = "imatrix.datasets", CHUNK_COUNT[] = "imatrix.chunk_count",
                  CHUNK_SIZE[] = "imatrix.chunk_size";

/* The name without `suffix`, or NULL if it has another. */
static const char *weight_name(pool *memory, const char *name, const char *suffix) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, suffix) == 0 ? pool_string(memory, name, dot - name) : NULL;
}

static const model_tensor *find_part(pool *memory, const model_file *file, const char *name, const char *suffix) {
    const char *whole = pool_format(memory, "%s%s", name, suffix);
    const model_tensor *part = whole ? model_find_tensor(file, whole) : NULL;
    if (part && part->type.id == GGML_TYPE_F32)
        return part;
    return fail_null(memory->context, "%s lacks an F32 tensor %s%s; the file is damaged", file->paths[0], name, suffix);
}

static bool read_entry(imatrix *matrix, model_file *file, const char *name) {
    snug_context *context = matrix->memory.context;
    const model_tensor *sums = find_part(&file->memory, file, name, SUMS);
    const model_tensor *counts = find_part(&file->memory, file, name, COUNTS);
    if (!sums || !counts)
        return false;
    int64_t matrices = model_tensor_rows(sums);
    if (model_tensor_weights(counts) != matrices)
        return fail(context, "%s: the sums and counts of %s differ in shape; the file is damaged", matrix->path, name);
    imatrix_entry *entry = imatrix_add(matrix, name, sums->shape[0], matrices);
    if (!entry)
        return false;
    for (int64_t i = 0; i < matrices; i++) {
        float count = 0;
        memcpy(&count, counts->data + i * sizeof count, sizeof count);
        if (!isfinite(count) || count < 0)
            return fail(context, "%s: %s has a count of %g; the file is damaged", matrix->path, name, count);
        entry->counts[i] = count;
        if (!imatrix_set_means(matrix, entry, i, sums->data + i * entry->columns * sizeof(float), count))
            return false;
    }
    file_release_pages(sums->data, sums->bytes);
    return true;
}

static bool read_keys(imatrix *matrix, const model_file *file) {
    int64_t count = model_integer(file, CHUNK_COUNT, 0), size = model_integer(file, CHUNK_SIZE, 0);
    matrix->chunk_count = MIN(MAX(count, 0), INT32_MAX);
    if (size > 0 && size <= INT32_MAX)
        matrix->chunk_size = size;
    const model_entry *datasets = model_find_entry(file, DATASETS);
    if (!datasets || datasets->type != GGUF_TYPE_STRING)
        return true;
    const uint8_t *cursor = datasets->elements;
    for (uint64_t i = 0, length = 0; i < datasets->count; i++) {
        const char *name = model_next_string(&cursor, &length);
        if (!imatrix_add_dataset(matrix, name, length))
            return false;
    }
    return true;
}

bool imatrix_read_gguf(imatrix *matrix) {
    snug_context *context = matrix->memory.context;
    model_file file;
    bool ok = model_open(context, matrix->path, MODEL_WITH_DATA, &file) && read_keys(matrix, &file);
    for (size_t i = 0; ok && i < file.tensor_count; i++) {
        const char *summed = weight_name(&file.memory, file.tensors[i].name, SUMS);
        const char *counted = weight_name(&file.memory, file.tensors[i].name, COUNTS);
        ok = !file.memory.failed && (!summed || read_entry(matrix, &file, summed)) &&
             (!counted || find_part(&file.memory, &file, counted, SUMS)) && context_running(context);
    }
    if (ok && !matrix->count)
        ok = fail(context, "%s is a GGUF but no importance matrix: it has no tensor named *%s", matrix->path, SUMS);
    model_close(&file);
    return ok;
}

static bool declare_entry(model_writer *writer, const imatrix_entry *entry) {
    char name[GGML_MAX_NAME];
    if (snprintf(name, sizeof name, "%s%s", entry->name, SUMS) >= (int)sizeof name)
        return fail(writer->memory.context, "the name %s is too long for a GGUF; write a .dat", entry->name);
    int dimensions = entry->matrices > 1 ? 2 : 1;
    model_add_tensor(writer, name, GGML_TYPE_F32, dimensions, (int64_t[]){entry->columns, entry->matrices});
    snprintf(name, sizeof name, "%s%s", entry->name, COUNTS);
    model_add_tensor(writer, name, GGML_TYPE_F32, dimensions, (int64_t[]){1, entry->matrices});
    return true;
}

static bool write_entry(output_file *file, const imatrix_entry *entry) {
    bool ok = true;
    for (int64_t i = 0; ok && i < entry->matrices; i++)
        ok = imatrix_write_sums(file, entry, i, (float)entry->counts[i]);
    ok = ok && model_write_padding(file);
    for (int64_t i = 0; ok && i < entry->matrices; i++)
        ok = output_write(file, &(float){(float)entry->counts[i]}, sizeof(float));
    return ok && model_write_padding(file);
}

bool imatrix_write_gguf(const imatrix *matrix, output_file *file) {
    /* llama-quantize reads the first data set without asking whether there is one. */
    static const char *const unnamed[] = {"unknown"};
    model_writer writer = {.memory = {.context = matrix->memory.context}};
    model_set_string(&writer, "general.type", "imatrix");
    model_set_strings(&writer, DATASETS,
                      matrix->dataset_count ? (snug_strings){matrix->datasets, matrix->dataset_count}
                                            : (snug_strings){unnamed, 1});
    model_set_u32(&writer, CHUNK_COUNT, MIN(matrix->chunk_count, INT32_MAX));
    model_set_u32(&writer, CHUNK_SIZE, MIN(matrix->chunk_size, INT32_MAX));
    bool ok = true;
    for (size_t i = 0; ok && i < matrix->count; i++)
        ok = declare_entry(&writer, &matrix->entries[i]);
    ok = ok && model_write_header(&writer, file);
    for (size_t i = 0; ok && i < matrix->count; i++)
        ok = write_entry(file, &matrix->entries[i]) && context_running(writer.memory.context);
    model_writer_free(&writer);
    return ok;
}
