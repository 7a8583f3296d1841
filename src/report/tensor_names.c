#include "report/tensor_names.h"

#include "format/model_file.h"

void text_add_ranges(text *out, const json_t *numbers) {
    size_t count = json_array_size(numbers);
    for (size_t first = 0, end = 0; first < count; first = end) {
        json_int_t low = json_integer_value(json_array_get(numbers, first));
        while (end < count && json_integer_value(json_array_get(numbers, end)) == low + (json_int_t)(end - first))
            end++;
        text_printf(out, "%s%" JSON_INTEGER_FORMAT, first ? "," : "", low);
        if (end > first + 1)
            text_printf(out, "-%" JSON_INTEGER_FORMAT, low + (json_int_t)(end - first - 1));
    }
}

static bool insert_in_order(json_t *layers, int layer) {
    size_t at = json_array_size(layers);
    while (at && json_integer_value(json_array_get(layers, at - 1)) > layer)
        at--;
    return json_array_insert_new(layers, at, json_integer(layer)) == 0;
}

void text_add_tensor_names(text *out, const json_t *names) {
    json_t *kinds = json_object();
    for (size_t i = 0; i < json_array_size(names); i++) {
        tensor_role role = model_tensor_role(json_string_value(json_array_get(names, i)));
        if (!json_object_get(kinds, role.kind))
            json_object_set_new_nocheck(kinds, role.kind, json_array());
        json_t *layers = json_object_get(kinds, role.kind);
        out->failed |= !layers || (role.layer >= 0 && !insert_in_order(layers, role.layer));
    }
    for (void *at = json_object_iter(kinds), *next = NULL; at; at = next) {
        const json_t *layers = json_object_iter_value(at);
        next = json_object_iter_next(kinds, at);
        text_add_printable(out, json_object_iter_key(at), 0);
        if (next && json_equal(layers, json_object_iter_value(next))) {
            text_printf(out, ", ");
            continue;
        }
        text_add(out, " ", json_array_size(layers) > 0);
        text_add_ranges(out, layers);
        text_printf(out, "%s", next ? "; " : "");
    }
    text_printf(out, "\n");
    json_decref(kinds);
}
