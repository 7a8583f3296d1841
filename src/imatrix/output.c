#include "imatrix/output.h"

#include <string.h>
#include <strings.h>

static const char *const FORMAT_NAMES[] = {[IMATRIX_GGUF] = "gguf", [IMATRIX_DAT] = "dat"};

bool imatrix_choose_format(snug_context *context, const char *name, const char *output, imatrix_format *format) {
    if (!output)
        return fail(context, "name the output with -o, as in -o imatrix.gguf or -o imatrix.dat");
    const char *dot = strrchr(output, '.'), *chosen = name ? name : dot ? dot + 1 : "";
    *format = strcasecmp(chosen, FORMAT_NAMES[IMATRIX_DAT]) == 0 ? IMATRIX_DAT : IMATRIX_GGUF;
    return !name || strcasecmp(name, FORMAT_NAMES[*format]) == 0 ||
           fail(context, "--format is gguf or dat, not '%s'", name);
}

static json_t *list_datasets(const imatrix *matrix) {
    json_t *list = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < matrix->dataset_count; i++)
        ok = json_array_append_new(list, result_text(matrix->datasets[i])) == 0;
    return result_finish(list, ok);
}

static json_t *list_idle_experts(const imatrix *matrix) {
    json_t *list = json_array();
    bool ok = true;
    for (const imatrix_entry *entry = matrix->entries; ok && entry < matrix->entries + matrix->count; entry++) {
        json_t *idle = json_array();
        for (int64_t i = 0; ok && entry->matrices > 1 && i < entry->matrices; i++)
            ok = entry->counts[i] > 0 || json_array_append_new(idle, json_integer(i)) == 0;
        if (ok && json_array_size(idle))
            ok = json_array_append_new(list, json_pack("{s:o, s:O, s:I}", "name", result_text(entry->name), "experts",
                                                       idle, "of", (json_int_t)entry->matrices)) == 0;
        json_decref(idle);
    }
    return result_finish(list, ok);
}

bool imatrix_describe(const imatrix *matrix, imatrix_format format, json_t *result) {
    snug_context *context = matrix->memory.context;
    return result_set(context, result, "format", json_string(FORMAT_NAMES[format])) &&
           result_set(context, result, "entries", json_integer((json_int_t)matrix->count)) &&
           result_set(context, result, "chunks", json_integer(matrix->chunk_count)) &&
           result_set(context, result, "chunk_size", json_integer(matrix->chunk_size)) &&
           result_set(context, result, "datasets", list_datasets(matrix)) &&
           result_set(context, result, "experts_without_data", list_idle_experts(matrix));
}

bool imatrix_publish(const imatrix *matrix, const char *path, imatrix_format format, json_t *result) {
    snug_context *context = matrix->memory.context;
    digest hash;
    uint64_t bytes = 0;
    return imatrix_describe(matrix, format, result) && imatrix_save(matrix, path, format) &&
           hash_file(context, path, &hash, &bytes) &&
           result_set(
               context, result, "output",
               json_pack("{s:o, s:I, s:s}", "path", result_text(path), "bytes", (json_int_t)bytes, "sha256", hash.hex));
}
