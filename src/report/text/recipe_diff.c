#include "base/size.h"
#include "report/tensor_names.h"

#include <math.h>
#include <stdio.h>

static const char *type_on(const json_t *change, const char *side) {
    const char *type = snug_result_string(change, side);
    return type ? type : "absent";
}

/* {"Q4_K -> Q6_K": [changes]}, in the order of first appearance. */
static json_t *group_by_types(const json_t *changes) {
    json_t *groups = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(changes); i++) {
        json_t *change = json_array_get(changes, i);
        char label[64];
        snprintf(label, sizeof label, "%-10s -> %-10s", type_on(change, "first"), type_on(change, "second"));
        if (!json_object_get(groups, label))
            json_object_set_new(groups, label, json_array());
        ok = json_array_append(json_object_get(groups, label), change) == 0;
    }
    return result_finish(groups, ok);
}

static void add_group(text *out, const char *label, const json_t *changes) {
    json_t *names = json_array();
    double bytes = 0;
    for (size_t i = 0; i < json_array_size(changes); i++) {
        bytes += snug_result_number(json_array_get(changes, i), "bytes");
        out->failed |= json_array_append(names, result_get(json_array_get(changes, i), "name")) != 0;
    }
    text_printf(out, "%s ", label);
    if (!isnan(bytes))
        text_printf(out, "%c%-10s ", bytes < 0 ? '-' : '+', size_describe((uint64_t)fabs(bytes)).text);
    text_add_tensor_names(out, names);
    json_decref(names);
}

static void render(text *out, const json_t *result) {
    const json_t *changes = result_get(result, "changes");
    json_t *groups = group_by_types(changes);
    out->failed |= !groups;
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        add_group(out, json_object_iter_key(at), json_object_iter_value(at));
    json_decref(groups);
    size_t changed = json_array_size(changes);
    text_printf(out, "%s%zu of %.0f tensors differ", changed ? "\n" : "", changed,
                (double)changed + snug_result_number(result, "same"));
    if (json_is_true(result_get(result, "stand_ins"))) {
        text_printf(out, " among the usual names in 100 layers; --model gives real tensors and sizes\n");
        return;
    }
    text_printf(out, ": %s at %.3f bits per weight -> ", size_at(result, "first.tensor_bytes").text,
                snug_result_number(result, "first.bits_per_weight"));
    text_printf(out, "%s at %.3f\n", size_at(result, "second.tensor_bytes").text,
                snug_result_number(result, "second.bits_per_weight"));
}

const text_renderer recipe_diff_text = render;
