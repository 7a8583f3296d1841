#include "report/tensor_names.h"

static void add_taken(text *out, const json_t *rule) {
    const json_t *tensors = result_get(rule, "tensors");
    text_printf(out, "%-10s %7zu %10s  ", snug_result_string(rule, "type"), json_array_size(tensors),
                size_at(rule, "bytes").text);
    text_printf(out, "%s", json_array_size(tensors) ? "" : "-");
    text_add_tensor_names(out, tensors);
}

static void add_rules(text *out, const json_t *result) {
    const json_t *rules = result_get(result, "rules"), *base = result_get(result, "base");
    text_printf(out, "line  type       %s\n", base ? "tensors       size  kinds and layers" : "regex");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        text_printf(out, "%4.0f  ", snug_result_number(rule, "line"));
        if (base)
            add_taken(out, rule);
        else
            text_printf(out, "%-10s %s\n", snug_result_string(rule, "type"), snug_result_string(rule, "pattern"));
    }
    if (json_array_size(result_get(base, "tensors"))) {
        text_printf(out, "base  ");
        add_taken(out, base);
    }
}

static void add_sizes(text *out, const json_t *result) {
    const json_t *types = result_get(result, "types");
    text_printf(out, "\nwritten as       tensors       size  bits per weight\n");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const json_t *type = json_array_get(types, i);
        text_printf(out, "%-16s %7.0f %10s  %.3f\n", snug_result_string(type, "type"),
                    snug_result_number(type, "tensors"), size_at(type, "bytes").text,
                    snug_result_number(type, "bits_per_weight"));
    }
    text_printf(out, "\nFile: %.0f bytes (%s), %.3f bits per weight\n", snug_result_number(result, "bytes"),
                size_at(result, "bytes").text, snug_result_number(result, "bits_per_weight"));
}

static void render(text *out, const json_t *result) {
    add_rules(out, result);
    if (result_get(result, "types"))
        add_sizes(out, result);
    else if (result_get(result, "stops_at"))
        text_add_field(out, "\nNo file: llama-quantize stops at ", result, "stops_at", ".\n");
    else
        text_printf(out, "\nName a model to see sizes, row lengths and unmatched rules.\n");
    const json_t *findings = result_get(result, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        text_printf(out, "%sline %.0f: %s: %s\n    ", i ? "" : "\n", snug_result_number(finding, "line"),
                    snug_result_string(finding, "severity"), snug_result_string(finding, "rule"));
        text_add_field(out, "", finding, "message", "\n");
    }
    double errors = snug_result_number(result, "errors"), warnings = snug_result_number(result, "warnings");
    text_printf(out, "\n%s: %.0f error%s, %.0f warning%s\n", snug_result_string(result, "verdict"), errors,
                errors == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s");
}

const text_renderer recipe_check_text = render;
