/* A plan as JSON. */
#include "allocate/overflow.h"
#include "base/result.h"

#include <math.h>
#include <string.h>

static const char *const REASONS[] = {[CHOSEN_BY_COST] = "cost",
                                      [CHOSEN_BY_RULE] = "rule",
                                      [CHOSEN_FOR_SAFETY] = "safety",
                                      [CHOSEN_FOR_RANGE] = "range",
                                      [NEVER_QUANTIZED] = "never quantized"};

json_t *plan_describe_tensors(const plan *choices, bool with_types) {
    json_t *list = json_array();
    for (size_t i = 0; i < choices->model->tensor_count; i++) {
        const model_tensor *tensor = &choices->model->tensors[i];
        const tensor_menu *menu = &choices->menus[i];
        tensor_role role = model_tensor_role(tensor->name);
        tensor_type type = tensor_type_of(plan_type(choices, i));
        if (!with_types && isnan(menu->sensitivity))
            continue;
        json_t *entry = json_pack("{s:o, s:o, s:o, s:I, s:o}", "name", result_text(tensor->name), "layer",
                                  role.layer < 0 ? json_null() : json_integer(role.layer), "kind",
                                  result_text(role.kind), "weights", (json_int_t)model_tensor_weights(tensor),
                                  "sensitivity", result_real(menu->sensitivity));
        if (with_types)
            json_object_update_new(entry, json_pack("{s:s, s:I, s:o, s:s}", "type", type.name, "bytes",
                                                    (json_int_t)model_tensor_bytes_as(tensor, &type), "predicted_kld",
                                                    result_real(menu->costs[menu->chosen]), "chosen_by",
                                                    REASONS[menu->reason]));
        json_t *overflows = with_types ? plan_describe_overflows(choices, i) : NULL;
        if (json_array_size(overflows))
            json_object_set(entry, "overflows", overflows);
        json_decref(overflows);
        if (menu->is_probed)
            json_object_set_new(entry, "measured_directly", json_true());
        if (menu->is_cautious)
            json_object_set_new(entry, "rounded_without_feedback", json_true());
        if (menu->surcharge > 0)
            json_object_set_new(entry, "repriced", json_true());
        if (menu_is_corrected(menu) && type.id != tensor->type.id)
            json_object_set_new(entry, "corrected", json_true());
        if (menu->overruled_line)
            json_object_set_new(entry, "passed_over_by_line", json_integer(menu->overruled_line));
        if (json_array_append_new(list, entry) != 0)
            return result_finish(list, false);
    }
    return list;
}

typedef struct {
    tensor_role role;
    json_int_t weights, bytes;
    int tensors[TENSOR_TYPE_ID_LIMIT]; /* by type */
} kind_sums;

json_t *plan_describe_kinds(snug_context *context, const plan *choices) {
    pool memory = {.context = context};
    kind_sums *all = POOL_ARRAY(&memory, kind_sums, choices->model->tensor_count);
    json_t *kinds = json_object();
    for (size_t i = 0; all && i < choices->model->tensor_count; i++) {
        const model_tensor *tensor = &choices->model->tensors[i];
        tensor_role role = model_tensor_role(tensor->name);
        tensor_type type = tensor_type_of(plan_type(choices, i));
        kind_sums *sums = all;
        while (sums->weights && strcmp(sums->role.kind, role.kind) != 0)
            sums++;
        sums->role = role;
        sums->weights += model_tensor_weights(tensor);
        sums->bytes += (json_int_t)model_tensor_bytes_as(tensor, &type);
        json_t *name = result_text(role.kind),
               *entry = json_pack("{s:{s:{s:i}, s:I, s:I}}", json_string_value(name), "types", type.name,
                                  ++sums->tensors[type.id], "weights", sums->weights, "bytes", sums->bytes);
        json_object_update_recursive(kinds, entry);
        json_decref(entry);
        json_decref(name);
    }
    pool_free(&memory);
    return result_finish(kinds, all);
}
