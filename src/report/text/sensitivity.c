#include "report/render.h"

#include <math.h>
#include <string.h>

enum { NARROWEST_COLUMN = 8 };

static void add_to(json_t *sums, const char *key, double value) {
    json_object_set_new(sums, key, json_real(json_number_value(json_object_get(sums, key)) + value));
}

/* One line of the table, in thousandths. */
static void add_row(text *out, const char *label, json_t *kinds, const json_t *values) {
    const char *kind;
    json_t *unused;
    double total = 0;
    text_printf(out, "%-6s", label);
    json_object_foreach(kinds, kind, unused) {
        const json_t *value = json_object_get(values, kind);
        int width = 1 + (int)MAX(strlen(kind), NARROWEST_COLUMN);
        total += json_number_value(value);
        if (value)
            text_printf(out, "%*.3f", width, 1000 * json_number_value(value));
        else
            text_printf(out, "%*s", width, "-");
    }
    text_printf(out, "%9.3f\n", 1000 * total);
}

static void add_table(text *out, json_t *kinds, json_t *layers) {
    const char *key;
    json_t *values;
    text_printf(out, "\nlayer ");
    json_object_foreach(kinds, key, values) {
        text_printf(out, " %*s", (int)(MAX(strlen(key), NARROWEST_COLUMN) - strlen(key)), "");
        text_add_printable(out, key, 0);
    }
    text_printf(out, "%9s\n", "all");
    int remaining = (int)json_object_size(layers);
    for (int layer = 0; remaining > 0; layer++) {
        char label[16];
        snprintf(label, sizeof label, "%d", layer);
        if ((values = json_object_get(layers, label))) {
            add_row(out, label, kinds, values);
            remaining--;
        }
    }
    add_row(out, "all", kinds, kinds);
}

static void render(text *out, const json_t *result) {
    const json_t *tensors = result_get(result, "tensors");
    json_t *kinds = json_object(), *layers = json_object();
    text_printf(out, "Predicted KLD in thousandths, with one tensor at a time rounded to %s\n\n",
                snug_result_string(result, "type"));
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *tensor = json_array_get(tensors, i);
        const char *kind = snug_result_string(tensor, "kind");
        double value = snug_result_number(tensor, "sensitivity"), layer = snug_result_number(tensor, "layer");
        if (isnan(layer)) {
            text_add_printable(out, kind, 24);
            text_printf(out, "%9.3f\n", 1000 * value);
            continue;
        }
        char label[16];
        snprintf(label, sizeof label, "%d", (int)layer);
        if (!json_object_get(layers, label))
            json_object_set_new(layers, label, json_object());
        add_to(json_object_get(layers, label), kind, value);
        add_to(kinds, kind, value);
    }
    add_table(out, kinds, layers);
    json_decref(kinds);
    json_decref(layers);
}

const text_renderer sensitivity_text = render;
