#include "fit/output.h"

#include "base/size.h"
#include "base/text.h"
#include "ledger/modelfile.h"

#include <stdlib.h>
#include <string.h>

enum { PART_BYTES = 240 }; /* more than a part's own keys and padding take */

bool fit_header_bytes(const fit_inputs *inputs, const model_writer *header, uint64_t *bytes) {
    const fit_target *target = &inputs->target;
    uint64_t limit = inputs->options->split_max_size, largest = target->kind == TARGET_SIZES ? 0 : inputs->model.bytes;
    for (size_t i = 0; target->kind == TARGET_SIZES && i < target->file_count; i++)
        largest = MAX(largest, target->sizes[i]);
    /* Any two parts in a row hold more than the limit. */
    size_t parts = limit ? MIN(inputs->model.tensor_count, largest / MAX(limit / 2, 1) + 2) : 0;
    *bytes = model_writer_header_bytes(header) + parts * PART_BYTES;
    return parts * target->file_count <= FIT_MOST_PARTS ||
           fail(inputs->context, "--split-max-size %s could make more than %d files; raise it",
                size_describe(limit).text, FIT_MOST_PARTS);
}

/* `nearest` names a file that is not made for a preset's size. */
static const char *path_for(pool *memory, const fit_inputs *inputs, size_t index, const preset *nearest) {
    const char *output = inputs->options->output;
    const preset *like = inputs->target.likes[index];
    bool has_label = inputs->target.file_count > 1 && !(like && inputs->folder);
    const char *label = has_label ? pool_format(memory, "-%s", inputs->target.size_labels[index]) : "";
    if (!label)
        return NULL;
    if (inputs->folder)
        return pool_format(memory, "%s%s-snug%s%s-%s.gguf", inputs->folder, inputs->short_name,
                           inputs->target.runtime == RUNTIME_IK ? "-ik" : "", label, (like ? like : nearest)->name);
    size_t stem = string_stem_length(output, ".gguf");
    return pool_format(memory, "%.*s%s%s", (int)stem, output, label, output + stem);
}

const char *fit_output_path(pool *memory, const fit_inputs *inputs, const plan *choices, size_t index) {
    return path_for(memory, inputs, index, fit_preset(choices, plan_measure(choices).chosen));
}

const char *fit_part_path(pool *memory, const char *path, size_t part, size_t count) {
    return pool_format(memory, "%.*s-%05zu-of-%05zu.gguf", (int)string_stem_length(path, ".gguf"), path, part + 1,
                       count);
}

static bool add_path(pool *memory, snug_strings *list, const char *path) {
    const char **items = pool_grow(memory, (void *)list->items, list->count, sizeof path);
    if (items) {
        items[list->count] = path;
        *list = (snug_strings){items, list->count + 1};
    }
    return items;
}

/* A set of parts with some missing may be completed, without --force. */
static bool check_parts(pool *memory, const fit_inputs *inputs, const char *path, snug_strings *parts) {
    const char *folder = file_parent(memory, path), *name = file_base_name(path);
    const char *prefix = pool_format(memory, "%.*s-", (int)string_stem_length(name, ".gguf"), name);
    snug_strings near = folder && prefix ? list_entries(memory, folder, prefix) : (snug_strings){0};
    for (size_t i = 0; i < near.count && !memory->failed; i++) {
        const char *found = file_base_name(near.items[i]);
        char *rest = NULL;
        size_t number = strtoul(found + strlen(prefix), &rest, 10);
        size_t count = strncmp(rest, "-of-", 4) == 0 ? strtoul(rest + 4, NULL, 10) : 0;
        const char *own = number >= 1 && number <= count && count <= FIT_MOST_PARTS
                              ? fit_part_path(memory, path, number - 1, count)
                              : NULL;
        if (!own || strcmp(file_base_name(own), found) != 0)
            continue;
        bool is_whole = number == 1;
        for (size_t other = 1; is_whole && other < count; other++) {
            const char *sibling = fit_part_path(memory, path, other, count);
            is_whole = sibling && file_exists(sibling);
        }
        if ((is_whole && !output_check(inputs->context, own, inputs->paths, 0)) || !add_path(memory, parts, own))
            return false;
    }
    return !memory->failed;
}

static bool check_modelfile(pool *memory, const fit_inputs *inputs, const char *model_path) {
    const char *path = modelfile_path(memory, model_path);
    return path && output_check(inputs->context, path, inputs->paths, 0);
}

static bool check_path(pool *memory, const fit_inputs *inputs, const char *path, uint64_t bytes, snug_strings *parts) {
    return path && output_check(inputs->context, path, inputs->paths, bytes) &&
           (!inputs->options->modelfile || check_modelfile(memory, inputs, path)) &&
           (!inputs->options->split_max_size || check_parts(memory, inputs, path, parts));
}

bool fit_check_own_name(const fit_inputs *inputs, const plan *choices, size_t index) {
    pool memory = {.context = inputs->context};
    bool ok = check_path(&memory, inputs, fit_output_path(&memory, inputs, choices, index), 0, &(snug_strings){0});
    pool_free(&memory);
    return ok;
}

/* A default name depends on the size reached. It is refused now only if none that the file might get will do. */
static bool check_output(pool *memory, const fit_inputs *inputs, const plan *choices, size_t index,
                         uint64_t *bytes_so_far, snug_strings *parts) {
    const fit_target *target = &inputs->target;
    plan_sizes range = plan_measure(choices);
    if (target->kind == TARGET_SIZES) {
        range.most = MIN(range.most, target->sizes[index] - choices->header_bytes);
        range.least = MAX(range.least, range.most / 100 * 97);
    } else if (target->kind == TARGET_MACHINE) {
        range.most = MIN(range.most, budget_total_bytes(&target->machine, BUDGET_CPU));
    }
    *bytes_so_far += choices->header_bytes + range.most;
    const preset *last = fit_preset(choices, range.most);
    bool is_fixed = !inputs->folder || target->likes[index];
    const preset *label = is_fixed ? last : fit_preset(choices, MIN(range.least, range.most));
    const char *taken = NULL;
    for (bool has_free = false; label <= last; label++) {
        const char *path = path_for(memory, inputs, index, label);
        snug_strings own = {0};
        if (check_path(memory, inputs, path, *bytes_so_far, &own)) {
            has_free = true;
            for (size_t i = 0; i < own.count; i++)
                add_path(memory, parts, own.items[i]);
        } else if (context_error_kind(inputs->context) != ERROR_ORDINARY || (label == last && !has_free)) {
            return false;
        } else {
            context_forget_error(inputs->context);
            taken = path;
        }
    }
    if (taken)
        context_note(inputs->context,
                     "%s is taken. If this file comes to that size, the fit stops there and keeps its work.", taken);
    return !memory->failed;
}

bool fit_check_outputs(pool *memory, const fit_inputs *inputs, const plan *choices, snug_strings *parts) {
    uint64_t bytes = 0;
    for (size_t i = 0; !inputs->options->dry_run && i < inputs->target.file_count; i++)
        if (!check_output(memory, inputs, choices, i, &bytes, parts))
            return false;
    return true;
}

/* As path_for puts it after the stem of -o FILE. */
static bool is_size_label(const char *label) {
    return string_ends_with(label, "bpw") || preset_named(label) || snug_parse_size(label, &(uint64_t){0});
}

void fit_remove_leftovers(const fit_inputs *inputs) {
    static const char ENDING[] = ".gguf.snug-partial";
    pool memory = {.context = inputs->context};
    const char *output = inputs->options->output;
    const char *stem = inputs->folder ? pool_format(&memory, "%s%s-snug-", inputs->folder, inputs->short_name)
                                      : pool_format(&memory, "%.*s-", (int)string_stem_length(output, ".gguf"), output);
    const char *folder = stem ? file_parent(&memory, stem) : NULL;
    const char *prefix = folder ? pool_format(&memory, ".%s", file_base_name(stem)) : NULL;
    snug_strings found = prefix ? list_entries(&memory, folder, prefix) : (snug_strings){0};
    for (size_t i = 0; i < found.count; i++) {
        const char *rest = file_base_name(found.items[i]) + strlen(prefix);
        const char *label = pool_string(&memory, rest, string_stem_length(rest, ENDING));
        const char *path = label ? pool_format(&memory, "%s%s.gguf", stem, label) : NULL;
        if (!path || !string_ends_with(rest, ENDING) || !(inputs->folder || is_size_label(label)))
            continue;
        /* Opening fails while another run is writing it. Closing removes it. */
        output_file leftover;
        output_open(inputs->context, path, &leftover);
        output_close(&leftover);
    }
    context_forget_error(inputs->context);
    pool_free(&memory);
}
