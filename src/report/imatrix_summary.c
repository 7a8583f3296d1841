/* The lines that every result about an importance matrix shares. */

#include "report/render.h"
#include "report/tensor_names.h"

void text_add_imatrix_summary(text *out, const json_t *result) {
    text_printf(out, "%.0f entries from %.0f chunks, as %s", snug_result_number(result, "entries"),
                snug_result_number(result, "chunks"), snug_result_string(result, "format"));
    text_add_list(out, "; data: ", result_get(result, "datasets"), SIZE_MAX);
    text_printf(out, "\n");
}

void text_add_idle_experts(text *out, const json_t *result, size_t most_lines) {
    const json_t *list = result_get(result, "experts_without_data");
    size_t count = json_array_size(list);
    if (count)
        text_printf(out, "\nExperts that no token reached (more varied text or --vocab-sweep may reach them):\n");
    for (size_t i = 0; i < MIN(count, most_lines); i++) {
        const json_t *item = json_array_get(list, i), *experts = result_get(item, "experts");
        text_printf(out, "  ");
        text_add_printable(out, snug_result_string(item, "name"), 32);
        text_printf(out, " %zu of %.0f: ", json_array_size(experts), snug_result_number(item, "of"));
        text_add_ranges(out, experts);
        text_printf(out, "\n");
    }
    if (count > most_lines)
        text_printf(out, "  and in %zu more tensors, which snug imatrix stats lists\n", count - most_lines);
}

void text_add_written_imatrix(text *out, const json_t *result) {
    text_add_field(out, "Wrote ", result, "output.path", ": ");
    text_add_imatrix_summary(out, result);
    text_add_idle_experts(out, result, 6);
}
