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

static json_t *describe_replies(const gate_run *gate, const row_scores *row) {
    const reply *said = gate->given[row->row].said, *original = gate->set->answers[row->row].said;
    return json_pack("{s:b, s:o, s:o, s:o, s:b, s:b}", "changed", row->positions->candidate_top != 0, "expected",
                     result_text(reply_meaning(&gate->set->decisions.rows[row->row].expected)), "reply",
                     result_text(reply_meaning(said)), "reference_reply", result_text(reply_meaning(original)),
                     "stopped", said->stopped, "reference_stopped", original->stopped);
}

static json_t *describe_probabilities(const gate_run *gate, const row_scores *row) {
    option_change change = evidence_row_change(&gate->found, row);
    json_int_t moved = 0;
    for (int64_t i = 0; i < row->count; i++)
        moved += row->positions[i].reference_top != row->positions[i].candidate_top;
    json_t *described = json_pack("{s:o, s:f, s:f, s:I}", "kld", result_real(row_scores_kld(row)), "max_abs_dp",
                                  change.abs_max, "mean_abs_dp", change.abs_mean, "argmax_moved", moved);
    if (gate->given)
        json_object_update_new(described, json_pack("{s:f, s:o, s:o}", "margin", row->positions->margin, "probs",
                                                    probs_json(gate->given[row->row]), "reference_probs",
                                                    probs_json(gate->set->answers[row->row])));
    if (change.marks)
        json_object_update_new(described, json_pack("{s:I, s:i, s:i}", "right_option",
                                                    (json_int_t)gate->set->decisions.rows[row->row].right_option,
                                                    "option", row->positions->candidate_top, "reference_option",
                                                    row->positions->reference_top));
    return described;
}

json_t *gate_describe_row(const gate_run *gate, const row_scores *row) {
    const row_label *label = &gate->set->rows->labels[row->row];
    option_change change = evidence_row_change(&gate->found, row);
    json_t *described = json_pack("{s:o, s:o, s:o}", "id", result_text(label->id), "source", result_text(label->domain),
                                  "document", result_text(label->document));
    bool ok =
        json_object_update_new(described,
                               (gate->found.of_replies ? describe_replies : describe_probabilities)(gate, row)) == 0 &&
        (!change.marks ||
         json_object_update_new(described, json_pack("{s:b, s:b}", "right", change.candidate_marks & MARK_RIGHT,
                                                     "reference_right", change.reference_marks & MARK_RIGHT)) == 0);
    return result_finish(described, ok || fail_out_of_memory(gate->context));
}

bool gate_list_wrong_rows(const gate_run *gate) {
    enum { LISTED_ROWS = 10 };
    const scores *scored = &gate->found.scored;
    json_t *listed = json_array();
    bool ok = result_set(gate->context, gate->report, "wrong_rows", listed);
    for (int is_lost = 1; gate->given && is_lost >= 0; is_lost--) {
        for (size_t i = 0; ok && i < scored->row_count && json_array_size(listed) < LISTED_ROWS; i++) {
            option_change row = gate->found.options[scored->rows[i].row];
            if (row.marks && !(row.candidate_marks & MARK_RIGHT) && (row.reference_marks & MARK_RIGHT) == is_lost)
                ok = result_append(gate->context, listed, gate_describe_row(gate, &scored->rows[i]));
        }
    }
    return ok;
}

bool gate_write_rows(const gate_run *gate, const char *candidate, output_file *file) {
    bool ok = true;
    for (size_t i = 0; ok && i < gate->found.scored.row_count; i++) {
        json_t *line =
            json_pack("{s:s, s:o*}", "schema", GATE_ROW_SCHEMA, "candidate", candidate ? result_text(candidate) : NULL);
        bool whole = json_object_update_new(line, gate_describe_row(gate, &gate->found.scored.rows[i])) == 0;
        ok = output_write_json_line(file, result_finish(line, whole));
    }
    return ok;
}

bool gate_save_rows(const gate_run *gate, const char *path) {
    output_file file = {0};
    bool ok = !path ||
              (output_open(gate->context, path, &file) && gate_write_rows(gate, NULL, &file) && output_commit(&file));
    output_close(&file);
    return ok;
}
