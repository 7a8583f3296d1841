/* An output in parts, as llama-gguf-split writes them: the first has every key, and each has whole tensors in order. */
#include "base/size.h"
#include "base/text.h"
#include "fit/job.h"

#include <string.h>

/* Every part is open until all appear. A part's own keys and padding take less than PART_BYTES. */
enum { MOST_PARTS = 900, PART_BYTES = 160 };

/* Any two parts in a row hold more than the limit. */
static size_t most_parts(const fit_job *job) {
    uint64_t largest = job->target == TARGET_SIZES ? 0 : job->model.bytes;
    for (size_t i = 0; job->target == TARGET_SIZES && i < job->file_count; i++)
        largest = MAX(largest, job->sizes[i]);
    uint64_t limit = job->options->split_max_size;
    return limit ? MIN(job->model.tensor_count, largest / MAX(limit / 2, 1) + 2) : 0;
}

bool fit_prepare_split(fit_job *job) {
    job->header_bytes += most_parts(job) * PART_BYTES;
    return most_parts(job) * job->file_count <= MOST_PARTS ||
           fail(job->context, "--split-max-size %s could make more than %d files; raise it",
                size_describe(job->options->split_max_size).text, MOST_PARTS);
}

static char *part_path(pool *memory, const char *path, size_t part, size_t count) {
    size_t stem = string_stem_length(path, ".gguf");
    return pool_format(memory, "%.*s-%05zu-of-%05zu.gguf", (int)stem, path, part + 1, count);
}

bool fit_check_parts(fit_job *job, const char *path) {
    pool memory = {.context = job->context};
    bool ok = true;
    for (size_t count = 1; ok && job->options->split_max_size && count <= MOST_PARTS; count++) {
        const char *first = part_path(&memory, path, 0, count);
        ok = first && (!file_exists(first) || output_check(job->context, first, job->input_paths, 0));
    }
    pool_free(&memory);
    return ok;
}

static bool supersede(fit_job *job, const char *path) {
    if (!path || !file_is_ordinary(path))
        return path;
    if (!output_check(job->context, path, job->input_paths, 0) ||
        !(job->superseded = pool_grow(&job->memory, (void *)job->superseded, job->superseded_count, sizeof path)))
        return false;
    job->superseded[job->superseded_count++] = path;
    return true;
}

bool fit_list_superseded(fit_job *job, const char *path, size_t count) {
    bool ok = !count || supersede(job, path);
    for (size_t other = 1; ok && job->options->split_max_size && other <= MOST_PARTS; other++) {
        const char *first = part_path(&job->memory, path, 0, other);
        if (!first)
            return false;
        if (other == count || !file_exists(first))
            continue;
        for (size_t part = 0; ok && part < other; part++)
            ok = supersede(job, part_path(&job->memory, path, part, other));
    }
    return ok;
}

static void start_header(const fit_job *job, size_t part, size_t count, model_writer *header) {
    *header = (model_writer){.memory = {.context = job->context}};
    for (size_t i = 0; part == 0 && i < job->header.entry_count; i++)
        model_set_entry(header, &job->header.entries[i]);
    uint16_t numbers[] = {(uint16_t)part, (uint16_t)count};
    int32_t tensors = (int32_t)job->header.tensor_count;
    const model_entry entries[] = {
        {"split.no", false, GGUF_TYPE_UINT16, 1, pool_copy(&header->memory, &numbers[0], 2), 2},
        {"split.count", false, GGUF_TYPE_UINT16, 1, pool_copy(&header->memory, &numbers[1], 2), 2},
        {"split.tensors.count", false, GGUF_TYPE_INT32, 1, pool_copy(&header->memory, &tensors, 4), 4},
    };
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        model_set_entry(header, &entries[i]);
}

static void add_tensor(model_writer *header, const model_tensor *tensor) {
    model_add_tensor(header, tensor->name, tensor->type.id, tensor->dimensions, tensor->shape);
}

/* Where the part that starts with tensor `first` ends. It takes one tensor at least. */
static size_t end_of_part(const fit_job *job, size_t part, size_t first) {
    model_writer header;
    start_header(job, part, 0, &header);
    size_t end = first;
    for (; end < job->header.tensor_count; end++) {
        add_tensor(&header, &job->header.tensors[end]);
        if (end > first && model_writer_file_bytes(&header) > job->options->split_max_size)
            break;
    }
    model_writer_free(&header);
    return end;
}

static bool write_part(fit_job *job, const char *path, size_t part, size_t count, const size_t *starts, json_t *parts) {
    output_file *file = fit_add_output(job);
    const char *name = file ? part_path(&job->memory, path, part, count) : NULL;
    model_writer header;
    start_header(job, part, count, &header);
    for (size_t i = starts[part]; i < starts[part + 1]; i++)
        add_tensor(&header, &job->header.tensors[i]);
    bool ok = name && output_open(job->context, name, file) && model_write_header(&header, file);
    model_writer_free(&header);
    for (size_t i = starts[part]; ok && i < starts[part + 1]; i++)
        ok = plan_write_tensor(&job->choices, job->source, i, file);
    digest hash;
    if (!ok || !hash_file(job->context, file->partial_path, &hash, NULL))
        return false;
    if (file->size > job->options->split_max_size)
        context_note(job->context, "%s takes %s, since tensor %s cannot be divided.", name,
                     size_describe(file->size).text, job->header.tensors[starts[part]].name);
    json_t *record =
        json_pack("{s:o, s:I, s:s}", "path", result_text(name), "bytes", (json_int_t)file->size, "sha256", hash.hex);
    return json_array_append_new(parts, record) == 0 || fail(job->context, "out of memory");
}

bool fit_write_parts(fit_job *job, const char *path, json_t *into) {
    snug_context *context = job->context;
    size_t *starts = POOL_ARRAY(&job->memory, size_t, job->header.tensor_count + 1), count = 0;
    for (; starts && starts[count] < job->header.tensor_count; count++)
        starts[count + 1] = end_of_part(job, count, starts[count]);
    json_t *parts = json_array();
    bool ok = result_set(context, into, "output.parts", parts) && starts && fit_list_superseded(job, path, count);
    json_int_t bytes = 0;
    for (size_t part = 0; ok && part < count; part++) {
        ok = write_part(job, path, part, count, starts, parts);
        bytes += json_integer_value(json_object_get(json_array_get(parts, part), "bytes"));
    }
    return ok && result_join_parts(context, parts, 0) &&
           result_set(context, into, "output.bytes", json_integer(bytes)) &&
           result_set(context, into, "output.path", json_incref(result_get(parts, "0.path"))) &&
           result_set(context, into, "output.sha256", json_string(result_model_hash(json_array_get(parts, 0))));
}
