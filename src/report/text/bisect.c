#include "report/verdict.h"

#include "report/baseline.h"
#include "report/tensor_names.h"

#include <math.h>

static bool is_set(const json_t *object, const char *path) {
    return json_is_true(result_get(object, path));
}

static double error_at(const json_t *object, const char *path) {
    double value = snug_result_number(object, path);
    return isnan(value) ? INFINITY : value;
}

static void add_gate(text *out, const char *title, const json_t *report) {
    if (!report)
        return;
    text_printf(out, "\n%s: ", title);
    text_add_field(out, "", report, "verdict", "\n");
    verdict_add_checks(out, json_object_get(report, "checks"));
}

static void add_table(text *out, const json_t *result) {
    const json_t *table = json_object_get(result, "table");
    text_add_field(out, "\n", result, "error", "");
    text_printf(out, " on %zu selected rows\n  %-10s %10s %10s %9s %10s  %-9s %s\n",
                json_array_size(json_object_get(result, "selection")), "stage", "mean", "worst", "restored", "size", "",
                "configuration");
    for (size_t i = 0; i < json_array_size(table); i++) {
        const json_t *trial = json_array_get(table, i);
        text_printf(out, "  ");
        text_add_printable(out, snug_result_string(trial, "stage"), 10);
        text_printf(out, " %10.4g %10.4g %8.1f%% %10s  %-9s ", error_at(trial, "mean"), error_at(trial, "worst"),
                    100 * snug_result_number(trial, "restored_share"), size_at(trial, "bytes").text,
                    !is_set(trial, "within_cap")    ? "over cap"
                    : is_set(trial, "meets_target") ? "meets"
                                                    : "");
        text_add_field(out, "", trial, "name", "\n");
    }
}

static void add_rankings(text *out, const json_t *result) {
    const json_t *groups = result_get(result, "ranking.groups");
    if (!json_array_size(result_get(result, "ranking.kinds")))
        return;
    text_add_list(out, "\nkinds, most to blame first: ", result_get(result, "ranking.kinds"), SIZE_MAX);
    text_printf(out, "\nlayers, likewise:");
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        double first = snug_result_number(group, "first_layer"), last = snug_result_number(group, "last_layer");
        text_printf(out, "%s %.0f", i ? "," : "", first);
        if (last > first)
            text_printf(out, "-%.0f", last);
        text_printf(out, " (G_%.0f)", snug_result_number(group, "group"));
    }
    text_printf(out, "\n");
}

static void add_layers(text *out, const json_t *layers) {
    if (json_array_size(layers))
        text_printf(out, " in layer%s ", json_array_size(layers) > 1 ? "s" : "");
    text_add_ranges(out, layers);
}

static void add_choice(text *out, const json_t *result) {
    const json_t *chosen = json_object_get(result, "chosen"), *choices = json_object_get(result, "choices");
    if (!is_set(result, "choices.0.meets_target")) {
        text_printf(out, "\nnothing within the cap meets the target; the best are");
        for (size_t i = 0; i < json_array_size(choices); i++)
            text_add_field(out, i ? " and " : " ", json_array_get(choices, i), "name", "");
    }
    size_t count = json_array_size(json_object_get(chosen, "tensors"));
    text_add_field(out, "\nchosen: ", chosen, "name", "");
    text_printf(out, ", which restores %zu tensor%s%s", count, count == 1 ? "" : "s", count ? ": " : "");
    text_add_list(out, "", json_object_get(chosen, "kinds"), SIZE_MAX);
    add_layers(out, json_object_get(chosen, "layers"));
    text_add_field(out, "\nwrote ", result, "output.path", "");
    text_printf(out, " (%s", size_at(result, "output.bytes").text);
    if (is_set(result, "settings.simulated"))
        text_printf(out, " of simulated weights; about %s once exported", size_at(chosen, "bytes").text);
    text_add_field(out, ") and ", result, "output.recipe", "\n");
}

static void render(text *out, const json_t *result) {
    verdict_add_rule(out, result, "rule");
    if (json_object_get(result, "target"))
        verdict_add_rule(out, result, "target");
    baseline_add_warning(out, result);
    add_gate(out, "the candidate", json_object_get(result, "before"));
    add_table(out, result);
    add_rankings(out, result);
    if (!is_set(result, "floor.near_zero"))
        text_printf(out,
                    "\nthe exact model itself misses the target here (worst %.3g), so no search could be trusted\n",
                    error_at(result, "floor.worst"));
    if (!is_set(result, "reproduction.reproduced"))
        text_printf(out,
                    "\nthe candidate's weights alone give a worst error of %.3g, where %.3g was seen: look to its "
                    "metadata or its runtime\n",
                    error_at(result, "reproduction.replay_worst"), error_at(result, "reproduction.observed_worst"));
    if (json_object_get(result, "chosen"))
        add_choice(out, result);
    add_gate(out, "the repair on all choosing rows", json_object_get(result, "all_rows"));
    add_gate(out, "the repair on held-out rows", json_object_get(result, "held_out"));
    text_add_field(out, "\n", result, "verdict", "\n");
}

const text_renderer bisect_text = render;
