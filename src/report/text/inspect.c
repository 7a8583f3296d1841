#include "report/render.h"

#include <string.h>

static int widest(const json_t *rows, const char *key) {
    size_t width = strlen(key) + 2;
    for (size_t i = 0; i < json_array_size(rows); i++)
        width = MAX(width, json_string_length(json_object_get(json_array_get(rows, i), key)));
    return (int)width + 2;
}

static void add_sizes(text *out, const json_t *row) {
    text_printf(out, " %14.0f %14.0f %7.3f", snug_result_number(row, "weights"), snug_result_number(row, "bytes"),
                snug_result_number(row, "bits_per_weight"));
}

static void add_tensors(text *out, const json_t *tensors) {
    int width = widest(tensors, "name");
    text_printf(out, "%-*s%-10s%-20s %14s %14s %7s\n", width, "tensor", "type", "shape", "weights", "bytes", "bpw");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *row = json_array_get(tensors, i), *extents = json_object_get(row, "shape");
        text shape = {0};
        for (size_t axis = 0; axis < json_array_size(extents); axis++)
            text_printf(&shape, "%s%.0f", axis ? " x " : "", json_number_value(json_array_get(extents, axis)));
        text_add_printable(out, snug_result_string(row, "name"), width);
        text_add_printable(out, snug_result_string(row, "type"), 10);
        text_add_printable(out, shape.bytes, 20);
        text_free(&shape);
        add_sizes(out, row);
        text_printf(out, "\n");
    }
}

static void add_groups(text *out, const json_t *groups, const char *key, double all_bytes) {
    int width = widest(groups, key);
    text_printf(out, "\n%-*s%7s %14s %14s %7s %6s\n", width, key, "tensors", "weights", "bytes", "bpw", "share");
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *row = json_array_get(groups, i), *count;
        text_add_printable(out, snug_result_string(row, key), width);
        text_printf(out, "%7.0f", snug_result_number(row, "tensors"));
        add_sizes(out, row);
        text_printf(out, " %5.1f%%", 100 * snug_result_number(row, "bytes") / all_bytes);
        const char *type, *separator = "  ";
        json_object_foreach(json_object_get(row, "types"), type, count) {
            text_printf(out, "%s%.0f ", separator, json_number_value(count));
            text_add_printable(out, type, 0);
            separator = ", ";
        }
        text_printf(out, "\n");
    }
}

static void add_description(text *out, const json_t *model) {
    static const char *const counts[][2] = {
        {"layers", "layers"}, {"experts", "experts"}, {"vocabulary", "tokens"}, {"context_length", "positions"}};
    const char *name = snug_result_string(model, "name"), *family = snug_result_string(model, "architecture");
    text_add_between(out, "\n", name ? name : "unnamed", ": ");
    text_add_printable(out, family ? family : "no architecture", 0);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (snug_result_number(model, counts[i][0]) > 0)
            text_printf(out, ", %.0f %s", snug_result_number(model, counts[i][0]), counts[i][1]);
    text_printf(out, "%s\n", json_is_true(json_object_get(model, "tied")) ? ", head tied to the embedding" : "");
}

static void add_totals(text *out, const json_t *model) {
    text_printf(out, "%s (%.0f bytes)", size_at(model, "bytes").text, snug_result_number(model, "bytes"));
    if (snug_result_number(model, "parts") > 1)
        text_printf(out, " in %.0f parts", snug_result_number(model, "parts"));
    text_printf(out, ", %.0f weights", snug_result_number(model, "weights"));
    if (snug_result_number(model, "weights") > 0)
        text_printf(out, ": %.3f bits per weight, %.3f with the header", snug_result_number(model, "bits_per_weight"),
                    snug_result_number(model, "file_bits_per_weight"));
    text_printf(out, "\n");
    if (json_is_false(json_object_get(model, "complete")))
        text_printf(out, "The weights are missing or cut short; these sizes are the header's.\n");
    if (json_is_false(json_object_get(model, "standard_types")))
        text_printf(out, "Some types are ik_llama.cpp's, which stock llama.cpp does not run.\n");
}

static void render(text *out, const json_t *result) {
    const json_t *model = json_object_get(result, "model"), *inputs = json_object_get(result, "inputs");
    add_tensors(out, json_object_get(result, "tensors"));
    add_groups(out, json_object_get(result, "kinds"), "kind", snug_result_number(model, "tensor_bytes"));
    add_groups(out, json_object_get(result, "types"), "type", snug_result_number(model, "tensor_bytes"));
    add_description(out, model);
    add_totals(out, model);
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        text_add_printable(out, snug_result_string(json_array_get(inputs, i), "sha256"), 66);
        text_add_field(out, "", json_array_get(inputs, i), "path", "\n");
    }
}

const text_renderer inspect_text = render;
