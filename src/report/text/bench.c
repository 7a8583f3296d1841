#include "report/render.h"

#include "report/stored.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *floor_mark(const json_t *measurement) {
    return word_is(measurement, "load", "floor") ? " floor" : "";
}

static void add_differences(text *out, const json_t *side, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const json_t *value = json_object_get(json_object_get(side, "settings"), name);
        char *spelled = value ? json_dumps(value, JSON_ENCODE_ANY) : NULL;
        if (spelled) {
            text_add_between(out, ", ", name, " ");
            text_add_printable(out, json_is_string(value) ? json_string_value(value) : spelled, 0);
        }
        free(spelled);
    }
}

/* llama-sweep-bench's columns, so that the tools which plot its table read this one. */
static void add_side(text *out, const json_t *side, const json_t *differences) {
    const json_t *rows = json_object_get(side, "rows");
    text_add_printable(out, snug_result_string(side, "path"), 0);
    double threads = snug_result_number(side, "threads");
    text_printf(out, ", %.0f thread%s, on ", threads, threads == 1 ? "" : "s");
    text_add_printable(out, word_is(side, "devices", "none") ? "the CPU" : snug_result_string(side, "devices"), 0);
    add_differences(out, side, differences);
    text_printf(out, "\nLoading took %.2f s and the first call %.2f s; neither is in the table.\n\n",
                snug_result_number(side, "load_seconds"), snug_result_number(side, "first_call_seconds"));
    text_printf(out, "|    PP |     TG |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |\n"
                     "|-------|--------|--------|----------|----------|----------|----------|\n");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        text_printf(out, "| %5.0f | %6.0f | %6.0f | %8.3f | %8.2f | %8.3f | %8.2f |%s\n",
                    snug_result_number(row, "prompt_tokens"), snug_result_number(row, "generated_tokens"),
                    snug_result_number(row, "depth"), snug_result_number(row, "prefill_seconds"),
                    snug_result_number(row, "prefill_rate"), snug_result_number(row, "decode_seconds"),
                    snug_result_number(row, "decode_rate"), floor_mark(row));
    }
    text_printf(out, "\n");
}

static void add_ratio(text *out, const char *name, const json_t *ratio) {
    double low = snug_result_number(ratio, "ci95.0"), high = snug_result_number(ratio, "ci95.1");
    text_printf(out, "  %-8s %.3f  (95%%: %.3f to %.3f)  %s\n", name, snug_result_number(ratio, "value"), low, high,
                low > 1    ? "B is faster"
                : high < 1 ? "A is faster"
                           : "no difference shown");
}

static void add_models(text *out, const json_t *result) {
    const json_t *sides = json_object_get(result, "sides"), *ratio = json_object_get(result, "ratio");
    for (size_t i = 0; i < json_array_size(sides); i++) {
        text_printf(out, "%s", !ratio ? "" : i ? "B: " : "A: ");
        add_side(out, json_array_get(sides, i), json_object_get(result, "differences"));
    }
    if (!ratio)
        return;
    text_printf(out, "B's rate over A's, from %.0f passes of each in ABBA order:\n",
                snug_result_number(result, "settings.rounds"));
    add_ratio(out, "prefill", json_object_get(ratio, "prefill"));
    add_ratio(out, "decode", json_object_get(ratio, "decode"));
}

static void add_rate(text *out, const char *label, const json_t *arm, const char *key) {
    text_printf(out, "%-24s %7.0f %7.0f %9.0f %10.2f", label, snug_result_number(arm, "streams"),
                snug_result_number(arm, "prompt_tokens"), snug_result_number(arm, "generated_tokens"),
                snug_result_number(arm, key));
    if (strcmp(key, "rate") == 0 && json_array_size(json_object_get(arm, "rounds")) > 1)
        text_printf(out, "  (%.2f to %.2f)", snug_result_number(arm, "rate_range.0"),
                    snug_result_number(arm, "rate_range.1"));
    text_printf(out, "%s\n", floor_mark(arm));
}

static void add_server(text *out, const json_t *result) {
    static const struct {
        const char *arm, *key, *label;
    } LINES[] = {{"decode", "rate", "decode"},
                 {"concurrent", "each_rate", "concurrent, each"},
                 {"concurrent", "rate", "concurrent, total"},
                 {"prefill", "rate", "prefill"},
                 {"depth", "prefill_rate", "prefill to depth"},
                 {"depth", "rate", "decode at depth"}};
    const json_t *server = json_object_get(result, "server"), *arms = json_object_get(result, "arms");
    text_add_printable(out, snug_result_string(server, "address"), 0);
    if (snug_result_string(server, "model"))
        text_add_field(out, " serves ", server, "model", "");
    if (!isnan(snug_result_number(server, "slots") + snug_result_number(server, "slot_length")))
        text_printf(out, " (slots: %.0f, of %.0f tokens)", snug_result_number(server, "slots"),
                    snug_result_number(server, "slot_length"));
    text_printf(out, "\nThe first call took %.2f s, and is not in the table. Rates are medians of %.0f.\n\n",
                snug_result_number(result, "first_call_seconds"), snug_result_number(result, "settings.rounds"));
    text_printf(out, "%-24s %7s %7s %9s %10s\n", "", "streams", "prompt", "generated", "tokens/s");
    for (size_t i = 0; i < json_array_size(arms); i++)
        for (size_t line = 0; line < COUNT_OF(LINES); line++)
            if (word_is(json_array_get(arms, i), "name", LINES[line].arm))
                add_rate(out, LINES[line].label, json_array_get(arms, i), LINES[line].key);
    text_printf(out, "\n%s", json_object_get(result, "error") ? "An error stopped it after these arms.\n" : "");
}

static void render(text *out, const json_t *result) {
    (word_is(result, "kind", "server") ? add_server : add_models)(out, result);
    text_add_each(out, "", json_object_get(result, "notes"), "\n");
}

const text_renderer bench_text = render;
