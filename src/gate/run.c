/* The order of a gate's work, and its checks on the rows themselves. */
#include "gate/run.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LISTED_IDS = 100 };

static bool append_check(snug_context *context, json_t *report, const char *name, snug_status status,
                         const char *note) {
    json_t *check = json_pack("{s:s, s:s, s:o}", "name", name, "status",
                              status == CHECK_SKIPPED ? "SKIPPED" : verdict_name(status), "note", result_text(note));
    return json_array_append_new(json_object_get(report, "checks"), check) == 0 || fail(context, "out of memory");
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

/* Where one file is both sides, its NaN is the reference's. */
static bool candidate_gave_nan(const gate_run *gate) {
    const exam *paper = gate->paper;
    const char *reference = paper->model ? paper->model->paths[0] : paper->reference ? paper->reference->name : NULL;
    return gate_error_is_nan(gate->context, gate->candidate->name) &&
           !(reference && context_error_lies_in(gate->context, reference));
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
    /* The rows may have passed this check before a probe met the NaN. */
    json_t *checks = json_object_get(report, "checks");
    for (size_t i = json_array_size(checks); i-- > 0;)
        if (strcmp(snug_result_string(json_array_get(checks, i), "name"), "finite") == 0)
            json_array_remove(checks, i);
    return cause && result_set(context, report, "verdict", json_string("FAIL")) &&
           (checks || result_set(context, report, "checks", json_array())) &&
           append_check(context, report, "finite", SNUG_FAIL, cause);
}

replay *gate_replay(gate_run *gate) {
    const model_arithmetic *how = &gate->paper->how;
    replay_settings settings = {.activations = how->activations, .memory = how->memory};
    if (!gate->run && !(gate->run = replay_open(gate->context, gate->candidate->model, &settings)))
        fail_within(gate->context, "%s", gate->candidate->name);
    return gate->run;
}

side *gate_open_side(gate_run *gate, const panel *inputs) {
    const model_arithmetic *how = &gate->paper->how;
    if (!how->engine && !how->frugal)
        return gate_replay(gate) ? side_from_replay(gate->context, gate->candidate->name, gate->run, inputs) : NULL;
    /* A frugal side lets go of its weights while the reference runs. */
    side *opened = side_from_model(gate->context, gate->candidate->model, inputs, how);
    if (opened)
        opened->name = gate->candidate->name;
    return opened;
}

static bool keep_peaks(gate_run *gate, const side *ran) {
    const exam *paper = gate->paper;
    if (paper->of_text)
        return (gate->peaks = pool_copy(paper->memory, ran->peaks, paper->rows->count * sizeof *ran->peaks));
    /* A decision may take several rows of tokens, each with its label. */
    size_t loudest = 0;
    for (size_t input = 0; input < ran->rows->count; input++)
        loudest = ran->peaks[input].size > ran->peaks[loudest].size ? input : loudest;
    for (size_t row = 0; row < paper->rows->count; row++)
        if (paper->rows->labels[row].id == ran->rows->labels[loudest].id)
            gate->loudest_decision = row;
    return true;
}

static bool answer_all_rows(gate_run *gate) {
    static const char PHASE[] = "running the candidate";
    const exam *paper = gate->paper;
    const examinee *candidate = gate->candidate;
    exam_part all;
    side *opened = NULL;
    if (!exam_part_make(paper->memory, paper, NULL, paper->rows->count, &all) ||
        (candidate->model && !(opened = gate_open_side(gate, all.inputs))))
        return false;
    side *logits = opened ? opened : candidate->logits;
    bool ok = result_set(gate->context, gate->report, "arithmetic", result_text(logits ? logits->arithmetic : NULL));
    if (paper->of_text) {
        ok = ok && exam_score(paper->memory, paper, &all, NULL, logits, PHASE, &gate->found);
    } else {
        gate->given = opened ? exam_answer(paper->memory, paper, &all, opened, PHASE)
                             : answers_for_rows(paper->memory, candidate->stored, paper->rows);
        ok =
            ok && gate->given && answers_compare(paper->memory, paper->rows, paper->answers, gate->given, &gate->found);
    }
    ok = ok && (!opened || !opened->peaks || keep_peaks(gate, opened));
    side_close(opened);
    return ok;
}

static bool check_rows(gate_run *gate) {
    const panel *rows = gate->paper->rows;
    json_t *missing = json_array(), *not_finite = json_array();
    size_t missing_count = 0, not_finite_count = 0;
    for (size_t i = 0; gate->given && i < rows->count; i++) {
        bool answered = gate->given[i].probs;
        if (!answer_is_finite(gate->given[i]) && ++*(answered ? &not_finite_count : &missing_count) <= LISTED_IDS)
            json_array_append_new(answered ? not_finite : missing, json_string(rows->labels[i].id));
    }
    bool ok = result_set(gate->context, gate->report, "missing_rows", missing);
    return result_set(gate->context, gate->report, "non_finite_rows", not_finite) && ok &&
           gate_add_check(gate, "all_rows", missing_count ? SNUG_FAIL : SNUG_PASS, "%zu of %zu rows are there",
                          rows->count - missing_count, rows->count) &&
           gate_add_check(gate, "finite", not_finite_count ? SNUG_FAIL : SNUG_PASS,
                          "%zu rows hold NaN, infinity or only zeros", not_finite_count);
}

static bool check_bounds(gate_run *gate) {
    snug_context *context = gate->context;
    judgement judged;
    bool ok =
        rule_judge(context, gate->request->rule, &gate->found, JUDGE_FULLY, &judged) &&
        result_set(context, gate->report, "checks", json_incref(judged.checks)) &&
        result_set(context, gate->report, "statistics", json_incref(judged.statistics)) &&
        result_set(context, gate->report, "by_source", json_incref(json_object_get(judged.statistics, "by_domain")));
    json_object_del(judged.statistics, "by_domain");
    gate->verdict = judged.verdict;
    judgement_free(&judged);
    return ok;
}

static json_t *probs_json(answer given) {
    json_t *probs = json_array();
    for (int64_t i = 0; i < given.count; i++)
        json_array_append_new(probs, result_real(given.probs[i]));
    return probs;
}

json_t *gate_describe_row(const gate_run *gate, const row_scores *row) {
    const row_label *label = &gate->paper->rows->labels[row->row];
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
                                                    probs_json(gate->paper->answers[row->row])));
    return described ? described : fail_null(gate->context, "out of memory");
}

static bool list_near_ties(const gate_run *gate) {
    json_t *listed = json_array();
    bool ok = result_set(gate->context, gate->report, "near_ties", listed);
    for (size_t i = 0; ok && gate->given && i < gate->found.scored.row_count; i++) {
        const row_scores *row = &gate->found.scored.rows[i];
        if (row->positions->margin <= (float)gate->request->rule->near_tie)
            ok = json_array_append_new(listed, gate_describe_row(gate, row)) == 0 ||
                 fail(gate->context, "out of memory");
    }
    return ok;
}

static bool run_checks(gate_run *gate) {
    const bool *seen = gate_find_seen_rows(gate);
    const perturbed_rows *perturbed = seen ? gate_load_perturbed_rows(gate) : NULL;
    if (!perturbed || !answer_all_rows(gate))
        return false;
    if (!gate->found.scored.row_count)
        return check_rows(gate);
    return check_bounds(gate) && check_rows(gate) && list_near_ties(gate) &&
           result_set(gate->context, gate->report, "red_arms", json_array()) &&
           (gate->given ? gate_probe_decisions(gate, perturbed) : gate_probe_text(gate)) &&
           (!gate->request->red_arms || gate_check_red_arms(gate)) && gate_confirm_worst_rows(gate) &&
           (gate->request->for_choosing || gate_check_unseen_rows(gate, seen));
}

bool gate_check_request(const exam *paper, const examinee *candidate, const gate_request *request, json_t *result) {
    gate_run gate = {paper->memory->context, paper, candidate, request, json_object(), .inputs_of = result};
    bool ok = gate_find_seen_rows(&gate) && gate_load_perturbed_rows(&gate);
    json_decref(gate.report);
    return ok;
}

bool gate_examine(const exam *paper, const examinee *candidate, const gate_request *request, json_t *report,
                  gate_run *out) {
    snug_context *context = paper->memory->context;
    *out = (gate_run){context, paper, candidate, request, report, .verdict = SNUG_PASS};
    bool ok = result_set(context, report, "verdict", json_null()) &&
              result_set(context, report, "checks", json_array()) && run_checks(out);
    if (out->run)
        replay_close(out->run);
    out->run = NULL;
    if (ok)
        return result_set(context, report, "verdict", json_string(verdict_name(out->verdict)));
    out->verdict = SNUG_FAIL;
    out->found = (evidence){0};
    return candidate_gave_nan(out) && gate_fail_for_nan(paper->memory, candidate->name, report);
}
