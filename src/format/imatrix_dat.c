/* The older layout, which ik_llama.cpp still uses. All integers are i32: the number of entries; for each a name's
 * length, the name, calls, the number of values and f32 values of mean(x²) × calls; then, optionally, chunks and a data
 * set's length and name. */
#include "format/imatrix_formats.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = 255 };

typedef struct {
    const uint8_t *at;
    uint64_t left;
} cursor;

/* NULL past the end. */
static const uint8_t *take(cursor *in, uint64_t size) {
    if (size > in->left)
        return NULL;
    in->at += size;
    in->left -= size;
    return in->at - size;
}

static bool take_integer(cursor *in, int32_t *value) {
    const uint8_t *bytes = take(in, sizeof *value);
    if (bytes)
        memcpy(value, bytes, sizeof *value);
    return bytes;
}

static bool read_entry(imatrix *matrix, cursor *in, int32_t total) {
    snug_context *context = matrix->memory.context;
    int32_t length = 0, calls = 0, count = 0;
    const uint8_t *bytes = NULL;
    if (take_integer(in, &length) && (length < 1 || length > LONGEST_NAME))
        return fail(context, "%s is damaged or no importance matrix: entry %zu has a name of %d bytes", matrix->path,
                    matrix->count + 1, length);
    if (!length || !(bytes = take(in, length)))
        return fail(context, "%s is truncated: it ends after %zu of %d entries; copy it again", matrix->path,
                    matrix->count, total);
    char name[LONGEST_NAME + 1] = {0};
    memcpy(name, bytes, length);
    bool whole = take_integer(in, &calls) && take_integer(in, &count);
    if (whole && (calls < 0 || count < 1))
        return fail(context, "%s is damaged: %s has %d values from %d calls", matrix->path, name, count, calls);
    if (!whole || !(bytes = take(in, count * sizeof(float))))
        return fail(context, "%s is truncated: it ends within %s, entry %zu of %d; copy it again", matrix->path, name,
                    matrix->count + 1, total);
    imatrix_entry *entry = imatrix_add(matrix, name, count, 1);
    if (!entry)
        return false;
    /* The earliest files have no calls, and hold plain means. */
    calls = MAX(calls, 1);
    entry->counts[0] = (double)calls * (double)matrix->chunk_size;
    matrix->chunk_count = MAX(matrix->chunk_count, calls);
    bool ok = imatrix_set_means(matrix, entry, 0, bytes, calls);
    file_release_pages(bytes, count * sizeof(float));
    return ok;
}

static bool read_trailer(imatrix *matrix, cursor *in) {
    int32_t chunks = 0, length = 0;
    const uint8_t *name = NULL;
    if (!in->left)
        return true;
    if (!take_integer(in, &chunks) || !take_integer(in, &length) || length < 0 || !(name = take(in, length)))
        return fail(matrix->memory.context,
                    "%s is truncated: it ends within the data set's name, after %s; copy it again", matrix->path,
                    matrix->entries[matrix->count - 1].name);
    if (chunks > 0)
        matrix->chunk_count = chunks;
    return !length || imatrix_add_dataset(matrix, (const char *)name, length);
}

static const imatrix_entry *find_in_layer(const imatrix *matrix, int layer, const char *const *kinds) {
    const imatrix_entry *found = NULL;
    for (; *kinds && !found; kinds++) {
        char name[LONGEST_NAME + 1];
        snprintf(name, sizeof name, "blk.%d.%s.weight", layer, *kinds);
        found = imatrix_find(matrix, name);
    }
    return found;
}

/* A layer's router reads what its experts' first matrices read, so the ratio of their lengths counts the experts. */
static bool separate_experts(imatrix *matrix) {
    static const char *const routers[] = {"ffn_gate_inp", NULL};
    static const char *const stacks[] = {"ffn_up_exps", "ffn_gate_up_exps", NULL};
    static const char *const other_inputs[] = {"ffn_latent_down", NULL};
    for (size_t i = 0; i < matrix->count; i++) {
        imatrix_entry *entry = &matrix->entries[i];
        int layer = model_tensor_role(entry->name).layer;
        if (!strstr(entry->name, "_exps.weight") || find_in_layer(matrix, layer, other_inputs))
            continue;
        const imatrix_entry *router = find_in_layer(matrix, layer, routers), *up = find_in_layer(matrix, layer, stacks);
        if (!router || !up || up->columns * up->matrices % router->columns != 0)
            continue;
        int64_t experts = up->columns * up->matrices / router->columns;
        if (entry->columns % experts == 0 && !imatrix_reshape(matrix, entry, experts))
            return false;
    }
    return true;
}

bool imatrix_read_dat(imatrix *matrix) {
    snug_context *context = matrix->memory.context;
    mapped_file file = {0};
    if (!file_map(context, matrix->path, &file))
        return false;
    cursor in = {file.bytes, file.size};
    int32_t total = 0;
    bool ok = (take_integer(&in, &total) && total > 0 && total <= MODEL_MAX_TENSORS) ||
              fail(context, "%s is no importance matrix: it is neither a GGUF nor in the .dat layout", matrix->path);
    for (int32_t i = 0; ok && i < total; i++)
        ok = read_entry(matrix, &in, total) && context_running(context);
    ok = ok && read_trailer(matrix, &in) && imatrix_index(matrix) && separate_experts(matrix);
    file_unmap(&file);
    return ok;
}

static bool write_integer(output_file *file, int64_t value) {
    return value <= INT32_MAX ? output_write(file, &(int32_t){(int32_t)value}, sizeof(int32_t))
                              : fail(file->memory.context, "the matrix is too large for a .dat; write a GGUF");
}

static bool write_name(output_file *file, const char *name) {
    return write_integer(file, (int64_t)strlen(name)) && output_write(file, name, strlen(name));
}

static bool write_entry(const imatrix *matrix, output_file *file, const imatrix_entry *entry) {
    /* Up to 2^24, a float holds the calls exactly, so that an expert without data reads back as ones. */
    double calls = fmin(ceil(imatrix_most_tokens(entry) / (double)matrix->chunk_size), 0x1p24);
    bool ok = write_name(file, entry->name) && write_integer(file, (int64_t)calls) &&
              write_integer(file, entry->columns * entry->matrices);
    for (int64_t i = 0; ok && i < entry->matrices; i++)
        ok = imatrix_write_sums(file, entry, i, calls);
    return ok;
}

/* The layout cannot say that a whole entry has no data, so such entries are left out. */
bool imatrix_write_dat(const imatrix *matrix, output_file *file) {
    int64_t kept = 0;
    for (size_t i = 0; i < matrix->count; i++)
        kept += imatrix_most_tokens(&matrix->entries[i]) > 0;
    bool ok = kept ? write_integer(file, kept) : fail(file->memory.context, "no entry of the matrix has any data");
    for (size_t i = 0; ok && i < matrix->count; i++)
        if (imatrix_most_tokens(&matrix->entries[i]) > 0)
            ok = write_entry(matrix, file, &matrix->entries[i]) && context_running(file->memory.context);
    return ok && write_integer(file, MIN(matrix->chunk_count, INT32_MAX)) &&
           write_name(file, matrix->dataset_count ? matrix->datasets[0] : "");
}
