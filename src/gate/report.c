/* What goes into a gate's report: its checks, its rows, and a NaN as a verdict. */
#include "gate/run.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool append_check(snug_context *context, json_t *report, const char *name, snug_status status,
                         const char *note) {
    json_t *check = json_pack("{s:s, s:s, s:o}", "name", name, "status",
                              status == CHECK_SKIPPED ? "SKIPPED" : verdict_name(status), "note", result_text(note));
    return result_append(context, json_object_get(report, "checks"), check);
}

bool gate_error_is_nan(const snug_context *context, const char *candidate) {
    error_kind kind = context_error_kind(context);
    return context_error_lies_in(context, candidate) && (kind == ERROR_NOT_FINITE || kind == ERROR_OVERFLOW);
}

bool gate_add_check(gate_run *gate, const char *name, snug_status status, const char *note, ...) {
    char written[sizeof gate->context->error];
    va_list arguments;
    va_start(arguments, note);
    vsnprintf(written, sizeof written, note, arguments);
    va_end(arguments);
    if (status != CHECK_SKIPPED)
        gate->verdict = verdict_worse(gate->verdict, status);
    return append_check(gate->context, gate->report, name, status, written);
}

const char *gate_take_error(pool *memory, const char *candidate) {
    char *cause = pool_format(memory, "%s", memory->context->error);
    size_t folder = file_last_name(candidate) - candidate;
    for (char *at = cause; at && folder > 1 && (at = memmem(at, strlen(at), candidate, folder));)
        memmove(at, at + folder, strlen(at + folder) + 1);
    if (cause)
        context_forget_error(memory->context);
    return cause;
}

bool gate_fail_for_nan(pool *memory, const char *candidate, json_t *report) {
    snug_context *context = memory->context;
    const char *cause = gate_take_error(memory, candidate);
    return cause && result_set(context, report, "verdict", json_string("FAIL")) &&
           (json_object_get(report, "checks") || result_set(context, report, "checks", json_array())) &&
           append_check(context, report, "finite", SNUG_FAIL, cause);
}

static json_t *probs_json(answer given) {
    json_t *probs = json_array();
    for (int64_t i = 0; i < given.count; i++)
        json_array_append_new(probs, result_real(given.probs[i]));
    return probs;
}

json_t *gate_describe_row(const gate_run *gate, const row_scores *row) {
    const row_label *label = &gate->set->rows->labels[row->row];
    option_change change = evidence_row_change(&gate->found, row);
    json_int_t moved = 0;
    for (int64_t i = 0; i < row->count; i++)
        moved += row->positions[i].reference_top != row->positions[i].candidate_top;
    json_t *described = json_pack("{s:o, s:o, s:o, s:o, s:f, s:f, s:I}", "id", result_text(label->id), "source",
                                  result_text(label->domain), "document", result_text(label->document), "kld",
                                  result_real(row_scores_kld(row)), "max_abs_dp", change.abs_max, "mean_abs_dp",
                                  change.abs_mean, "argmax_moved", moved);
    if (gate->given)
        json_object_update_new(described, json_pack("{s:f, s:o, s:o}", "margin", row->positions->margin, "probs",
                                                    probs_json(gate->given[row->row]), "reference_probs",
                                                    probs_json(gate->set->answers[row->row])));
    return described ? described : fail_null_out_of_memory(gate->context);
}
