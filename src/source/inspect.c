/* snug inspect: a GGUF's tensors, and their bytes by type and by kind. It needs only the header. */
#include "format/model_layout.h"
#include "source/overview.h"
#include "source/source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char name[GGML_MAX_NAME];
    const model_tensor *tensor;
} member;

typedef struct {
    const member *members;
    size_t count;
    uint64_t weights, bytes;
} group;

/* Takes `item`. */
static bool append_with_sizes(snug_context *context, json_t *list, json_t *item, uint64_t weights, uint64_t bytes) {
    json_t *sizes = json_pack("{s:I, s:I, s:o}", "weights", (json_int_t)weights, "bytes", (json_int_t)bytes,
                              "bits_per_weight", result_real(8.0 * (double)bytes / (double)weights));
    bool ok = json_object_update_new(item, sizes) == 0;
    return (json_array_append_new(list, item) == 0 && ok) || fail_out_of_memory(context);
}

static bool add_tensors(snug_context *context, const model_file *model, json_t *result) {
    json_t *list = json_array();
    bool ok = result_set(context, result, "tensors", list);
    for (size_t i = 0; ok && i < model->tensor_count; i++) {
        const model_tensor *tensor = &model->tensors[i];
        tensor_role role = model_tensor_role(tensor->name);
        json_t *shape = json_array();
        model_tensor stored = model_tensor_as_stored(tensor);
        for (int axis = 0; axis < stored.dimensions; axis++)
            json_array_append_new(shape, json_integer(stored.shape[axis]));
        json_t *item = json_pack("{s:o, s:o, s:o, s:s, s:o}", "name", result_text(tensor->name), "layer",
                                 role.layer < 0 ? json_null() : json_integer(role.layer), "kind",
                                 result_text(role.kind), "type", tensor->type.name, "shape", shape);
        ok = append_with_sizes(context, list, item, model_tensor_weights(tensor), tensor->bytes);
    }
    return ok;
}

static int compare_members(const void *a, const void *b) {
    const member *left = a, *right = b;
    int order = strcmp(left->name, right->name);
    return order ? order : left->tensor->type.id - right->tensor->type.id;
}

static int largest_first(const void *a, const void *b) {
    const group *left = a, *right = b;
    return left->bytes == right->bytes  ? compare_members(left->members, right->members)
           : left->bytes < right->bytes ? 1
                                        : -1;
}

static group *group_tensors(pool *memory, const model_file *model, bool by_kind, size_t *count) {
    member *members = POOL_ARRAY(memory, member, model->tensor_count);
    group *groups = POOL_ARRAY(memory, group, model->tensor_count);
    if (!members || !groups)
        return NULL;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const model_tensor *tensor = members[i].tensor = &model->tensors[i];
        tensor_role role = model_tensor_role(tensor->name);
        snprintf(members[i].name, sizeof members[i].name, "%s", by_kind ? role.kind : tensor->type.name);
    }
    qsort(members, model->tensor_count, sizeof *members, compare_members);
    *count = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        if (i == 0 || strcmp(members[i - 1].name, members[i].name) != 0)
            groups[(*count)++].members = &members[i];
        group *last = &groups[*count - 1];
        last->count++;
        last->weights += model_tensor_weights(members[i].tensor);
        last->bytes += members[i].tensor->bytes;
    }
    qsort(groups, *count, sizeof *groups, largest_first);
    return groups;
}

/* Type names to their numbers of tensors. */
static json_t *count_types(const group *kind) {
    json_t *counts = json_object();
    for (size_t i = 0; i < kind->count; i++) {
        const char *name = kind->members[i].tensor->type.name;
        json_object_set_new(counts, name, json_integer(json_integer_value(json_object_get(counts, name)) + 1));
    }
    return counts;
}

static bool add_groups(snug_context *context, const model_file *model, bool by_kind, json_t *result) {
    pool memory = {.context = context};
    size_t count = 0;
    const group *groups = group_tensors(&memory, model, by_kind, &count);
    json_t *list = json_array();
    bool ok = result_set(context, result, by_kind ? "kinds" : "types", list) && groups;
    for (size_t i = 0; ok && i < count; i++) {
        json_t *item =
            json_pack("{s:o, s:I, s:o*}", by_kind ? "kind" : "type", result_text(groups[i].members->name), "tensors",
                      (json_int_t)groups[i].count, "types", by_kind ? count_types(&groups[i]) : NULL);
        ok = append_with_sizes(context, list, item, groups[i].weights, groups[i].bytes);
    }
    pool_free(&memory);
    return ok;
}

static bool add_condition(snug_context *context, const model_file *model, const source_gguf *found, json_t *result) {
    uint64_t present = 0;
    bool standard = true;
    for (size_t part = 0; part < model->part_count; part++)
        present += model->parts[part].size;
    for (size_t i = 0; i < model->tensor_count; i++)
        standard = standard && model->tensors[i].type.standard;
    /* Some writers leave out the padding that ends a part. */
    bool complete = found->is_header || present + model->part_count * (model->alignment - 1) >= model->bytes;
    return result_set(context, result, "model.parts", json_integer((json_int_t)model->part_count)) &&
           result_set(context, result, "model.complete", json_boolean(complete)) &&
           result_set(context, result, "model.standard_types", json_boolean(standard));
}

snug_result *snug_inspect(snug_context *context, const snug_inspect_options *options) {
    BEGIN_COMMAND(context);
    pool memory = {.context = context};
    source_gguf found;
    model_file model = {0};
    json_t *result = NULL;
    bool ok =
        source_find(&memory, options->source, options->hash ? MODEL_WITH_DATA : MODEL_HEADER_ONLY, NULL, &found) &&
        source_open_found(context, &found, MODEL_HEADER_ONLY, &model) &&
        (result = result_new(context, "snug.inspect/1")) &&
        result_set(context, result, "settings.source", result_text(options->source)) &&
        result_set(context, result, "settings.commit", result_text(found.commit)) &&
        result_set(context, result, "settings.file", result_text(found.file)) &&
        (!options->hash || model_add_inputs(context, &model, "model", result)) &&
        overview_add(context, &model, result) && add_condition(context, &model, &found, result) &&
        add_groups(context, &model, false, result) && add_groups(context, &model, true, result) &&
        add_tensors(context, &model, result);
    model_close(&model);
    pool_free(&memory);
    return result_finish(result, ok);
}
