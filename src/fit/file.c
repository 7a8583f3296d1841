#include "fit/file.h"

#include "base/team.h"

#include <string.h>

enum { QUANTIZATION_VERSION = 2, UNNAMED_PRESET = 1024 };
static const char FILE_TYPE[] = "general.file_type";

const preset *fit_preset(const plan *choices, uint64_t tensor_bytes) {
    return preset_nearest(plan_runtime(choices), 8.0 * (double)tensor_bytes / (double)model_parameters(choices->model));
}

bool fit_name_preset(model_writer *header, const preset *like) {
    model_set_u32(header, FILE_TYPE, like ? like->file_type : UNNAMED_PRESET);
    return !header->memory.failed;
}

/* A hash that is not known yet is as long as one that is. */
bool fit_record_source(const model_file *model, const digest *hashes, model_writer *header) {
    const char **texts = POOL_ARRAY(&header->memory, const char *, model->part_count);
    for (size_t i = 0; texts && i < model->part_count; i++)
        texts[i] = hashes ? hashes[i].hex : pool_format(&header->memory, "%064d", 0);
    if (!header->memory.failed)
        model_set_strings(header, "snug.source.sha256", (snug_strings){texts, model->part_count});
    return !header->memory.failed;
}

static void add_tensor(model_writer *header, const model_tensor *tensor, int type) {
    model_add_tensor(header, tensor->name, type, tensor->dimensions, tensor->shape);
}

bool fit_make_header(const fit_inputs *inputs, const curvature_provider *provider, model_writer *out) {
    static const char *const targets[] = {[TARGET_SIZES] = "a size",
                                          [TARGET_MACHINE] = "a machine",
                                          [TARGET_RULE] = "a bound on divergence",
                                          [TARGET_RECIPE] = "a recipe"};
    const char *pins = inputs->options->recipe && inputs->target.kind != TARGET_RECIPE ? " and a recipe" : "";
    const char *method = pool_format(&out->memory, "snug fit to %s%s, with curvature from %s",
                                     targets[inputs->target.kind], pins, provider->origin);
    if (!method)
        return false;
    model_copy_keys(out, &inputs->model);
    model_remove_keys(out, "quantize.");
    model_remove_keys(out, "snug.");
    model_set_u32(out, "general.quantization_version", QUANTIZATION_VERSION);
    fit_name_preset(out, NULL);
    model_set_string(out, "snug.version", snug_version());
    model_set_string(out, "snug.method", method);
    fit_record_source(&inputs->model, NULL, out);
    if (provider->fingerprint.version)
        fingerprint_store(&provider->fingerprint, out);
    for (size_t i = 0; i < inputs->model.tensor_count; i++)
        add_tensor(out, &inputs->model.tensors[i], inputs->model.tensors[i].type.id);
    return !out->memory.failed;
}

static model_writer header_of(const model_writer *all, const plan *choices, file_part part) {
    model_writer header = {.memory = {.context = all->memory.context}};
    for (const model_entry *entry = all->entries; part.index == 0 && entry < all->entries + all->entry_count; entry++) {
        model_set_entry(&header, entry);
        if (strcmp(entry->key, FILE_TYPE) == 0 && model_entry_number(entry, 0, 0) == UNNAMED_PRESET)
            fit_name_preset(&header, fit_preset(choices, plan_measure(choices).chosen));
    }
    uint16_t numbers[] = {(uint16_t)part.index, (uint16_t)part.count};
    int32_t tensors = (int32_t)all->tensor_count;
    const model_entry entries[] = {
        {"split.no", false, GGUF_TYPE_UINT16, 1, pool_copy(&header.memory, &numbers[0], 2), 2},
        {"split.count", false, GGUF_TYPE_UINT16, 1, pool_copy(&header.memory, &numbers[1], 2), 2},
        {"split.tensors.count", false, GGUF_TYPE_INT32, 1, pool_copy(&header.memory, &tensors, 4), 4},
    };
    for (size_t i = 0; part.count && i < COUNT_OF(entries); i++)
        model_set_entry(&header, &entries[i]);
    const char *seal = part.seal ? part.seal : pool_format(&header.memory, "%0*d", FIT_SEAL_LENGTH, 0);
    if (part.count && seal)
        model_set_string(&header, FIT_SEAL_KEY, seal);
    for (size_t i = part.first; i < part.end; i++)
        add_tensor(&header, &all->tensors[i], plan_type(choices, i));
    return header;
}

/* Where the part that starts with tensor `first` ends. It takes one tensor at least. */
static size_t end_of_part(const model_writer *all, const plan *choices, size_t index, size_t first, uint64_t limit) {
    model_writer header = header_of(all, choices, (file_part){index, .count = 1});
    size_t end = first;
    for (; end < all->tensor_count; end++) {
        add_tensor(&header, &all->tensors[end], plan_type(choices, end));
        if (end > first && model_writer_file_bytes(&header) > limit)
            break;
    }
    model_writer_free(&header);
    return end;
}

const file_part *fit_split(pool *memory, const model_writer *header, const plan *choices, uint64_t limit) {
    file_part *parts = POOL_ARRAY(memory, file_part, header->tensor_count);
    size_t count = 0;
    for (size_t first = 0; parts && first < header->tensor_count; first = parts[count++].end)
        parts[count] = (file_part){count, 0, first, end_of_part(header, choices, count, first, limit), NULL};
    for (size_t i = 0; i < count; i++)
        parts[i].count = count;
    return parts;
}

bool fit_rewrite_header(const model_writer *header, const plan *choices, file_part part, output_file *file) {
    model_writer own = header_of(header, choices, part);
    uint64_t size = file->size;
    file->size = 0;
    bool ok = model_write_header(&own, file);
    file->size = MAX(file->size, size);
    model_writer_free(&own);
    return ok;
}

bool fit_rounds_in_place(const fit_inputs *inputs, const curvature_provider *provider) {
    return provider->curvature.is_lean && inputs->target.file_count + inputs->target.baseline_count == 1 &&
           inputs->target.kind != TARGET_RULE && !inputs->options->split_max_size && team_size(inputs->context) == 1;
}

bool fit_open_draft(const model_writer *header, rounded_tensors rounded, const char *path, bool in_place,
                    output_file *file) {
    if (!in_place)
        return output_open(header->memory.context, path, file);
    model_writer own = header_of(header, rounded.choices, (file_part){.end = header->tensor_count});
    bool ok =
        !own.memory.failed &&
        journal_open_annex(rounded.journal, path, plan_identity(rounded.choices), model_writer_file_bytes(&own)) &&
        output_share(&rounded.journal->annex, file);
    model_writer_free(&own);
    return ok;
}

/* The annex holds its own plan's tensors already. A mended plan reads them from there, and so needs another file. */
static bool start_over(rounded_tensors rounded, output_file *file) {
    if (!rounded_is_annex(rounded.journal, file))
        return output_resize(file, 0);
    file->size = 0;
    if (rounded_lie_in_their_file(rounded))
        return true;
    pool memory = {.context = file->memory.context};
    const char *path = rounded.journal->annex.path, *other = pool_format(&memory, "%s.mended", path);
    output_close(file);
    bool ok = other && output_open(memory.context, other, file);
    file->path = path;
    pool_free(&memory);
    return ok;
}

bool fit_write(const model_writer *header, rounded_tensors rounded, const file_part *part, output_file *file) {
    file_part range = part ? *part : (file_part){.end = header->tensor_count};
    bool ok = start_over(rounded, file) && fit_rewrite_header(header, rounded.choices, range, file);
    for (size_t i = range.first; ok && i < range.end; i++) {
        const model_tensor *tensor = &rounded.choices->model->tensors[i];
        ok = (plan_type(rounded.choices, i) == tensor->type.id ? output_write_mapped(file, tensor->data, tensor->bytes)
                                                               : rounded_recall(rounded, i, NULL, file)) &&
             model_write_padding(file);
    }
    return ok;
}
