/* The order of a gate's work, and its checks on the rows themselves. */
#include "gate/run.h"

enum { LISTED_IDS = 100 };

/* Where one file is both sides, its NaN is the reference's. */
static bool candidate_gave_nan(const gate_run *gate) {
    const eval_set *set = gate->set;
    const char *reference = set->model ? set->model->paths[0] : set->reference ? set->reference->name : NULL;
    return gate_error_is_nan(gate->context, gate->candidate->name) &&
           !(reference && context_error_lies_in(gate->context, reference));
}

static bool keep_peaks(gate_run *gate, const side *ran) {
    const eval_set *set = gate->set;
    if (set->of_text)
        return (gate->peaks = pool_copy(set->memory, ran->peaks, set->rows->count * sizeof *ran->peaks));
    /* A decision may take several rows of tokens, each with its label. */
    size_t loudest = 0;
    for (size_t input = 0; input < ran->rows->count; input++)
        loudest = ran->peaks[input].size > ran->peaks[loudest].size ? input : loudest;
    for (size_t row = 0; row < set->rows->count; row++)
        if (set->rows->labels[row].id == ran->rows->labels[loudest].id)
            gate->loudest_decision = row;
    return true;
}

static const char PHASE[] = "running the candidate";

static bool generate_all_replies(gate_run *gate) {
    const eval_set *set = gate->set;
    const char *engine = gate->candidate->model->runtime == RUNTIME_IK ? runtime_name(RUNTIME_IK) : "libllama";
    return result_set(gate->context, gate->report, "arithmetic", json_sprintf("%s, generating greedily", engine)) &&
           (gate->given = eval_set_run(set->memory, set, gate->candidate->model, &set->how, PHASE)) &&
           eval_set_compare(set->memory, set, set->answers, gate->given, &gate->found);
}

static bool answer_all_rows(gate_run *gate) {
    const eval_set *set = gate->set;
    const gate_candidate *candidate = gate->candidate;
    eval_subset all;
    side *opened = NULL;
    if (!eval_subset_make(set->memory, set, NULL, set->rows->count, &all) ||
        (candidate->model && !(opened = gate_open_side(gate, all.inputs))))
        return false;
    side *logits = opened ? opened : candidate->logits;
    bool ok = result_set(gate->context, gate->report, "arithmetic", result_text(logits ? logits->arithmetic : NULL));
    if (set->of_text) {
        ok = ok && eval_subset_score(set->memory, set, &all, NULL, logits, PHASE, &gate->found);
    } else {
        gate->given = opened ? eval_subset_answer(set->memory, set, &all, opened, PHASE)
                             : answers_for_rows(set->memory, candidate->stored, set->rows);
        ok = ok && gate->given && eval_set_compare(set->memory, set, set->answers, gate->given, &gate->found);
    }
    ok = ok && (!opened || !opened->peaks || keep_peaks(gate, opened));
    side_close(opened);
    return ok;
}

static bool check_rows(gate_run *gate) {
    const panel *rows = gate->set->rows;
    json_t *missing = json_array(), *not_finite = json_array();
    size_t missing_count = 0, not_finite_count = 0;
    for (size_t i = 0; gate->given && i < rows->count; i++) {
        bool answered = gate->given[i].probs;
        if (!answer_is_finite(gate->given[i]) && ++*(answered ? &not_finite_count : &missing_count) <= LISTED_IDS)
            json_array_append_new(answered ? not_finite : missing, json_string(rows->labels[i].id));
    }
    bool ok = result_set(gate->context, gate->report, "missing_rows", missing);
    ok = result_set(gate->context, gate->report, "non_finite_rows", not_finite) && ok &&
         gate_add_check(gate, "all_rows", missing_count ? SNUG_FAIL : SNUG_PASS, "%zu of %zu rows are there",
                        rows->count - missing_count, rows->count) &&
         gate_add_check(gate, "finite", not_finite_count ? SNUG_FAIL : SNUG_PASS,
                        "%zu rows hold NaN, infinity or only zeros", not_finite_count);
    gate->finite_check = ok ? json_array_size(json_object_get(gate->report, "checks")) : 0;
    return ok;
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

static bool list_near_ties(const gate_run *gate) {
    json_t *listed = json_array();
    bool ok = result_set(gate->context, gate->report, "near_ties", listed);
    for (size_t i = 0; ok && gate->given && i < gate->found.scored.row_count; i++) {
        const row_scores *row = &gate->found.scored.rows[i];
        if (row->positions->margin <= (float)gate->request->rule->near_tie)
            ok = result_append(gate->context, listed, gate_describe_row(gate, row));
    }
    return ok;
}

static bool run_checks(gate_run *gate) {
    const bool *seen = gate_find_seen_rows(gate);
    const perturbed_rows *perturbed = seen ? gate_load_perturbed_rows(gate) : NULL;
    if (!perturbed || !(decisions_expect_replies(gate->set->decisions) ? generate_all_replies : answer_all_rows)(gate))
        return false;
    if (!gate->found.scored.row_count)
        return check_rows(gate);
    return check_bounds(gate) && check_rows(gate) && list_near_ties(gate) && gate_list_wrong_rows(gate) &&
           result_set(gate->context, gate->report, "red_arms", json_array()) &&
           (gate->given ? gate_probe_decisions(gate, perturbed) : gate_probe_text(gate)) &&
           (!gate->request->red_arms || gate_check_red_arms(gate)) && gate_confirm_worst_rows(gate) &&
           (gate->request->for_choosing || gate_check_unseen_rows(gate, seen));
}

bool gate_check_request(const eval_set *set, const gate_candidate *candidate, const gate_request *request,
                        json_t *result) {
    gate_run gate = {set->memory->context, set, candidate, request, json_object(), .inputs_of = result};
    bool ok = gate_find_seen_rows(&gate) && gate_load_perturbed_rows(&gate);
    json_decref(gate.report);
    return ok;
}

bool gate_evaluate(const eval_set *set, const gate_candidate *candidate, const gate_request *request, json_t *report,
                   gate_run *out) {
    snug_context *context = set->memory->context;
    *out = (gate_run){context, set, candidate, request, report, .verdict = SNUG_PASS};
    bool ok = result_set(context, report, "verdict", json_null()) &&
              result_set(context, report, "checks", json_array()) && run_checks(out);
    replay_close(out->run);
    out->run = NULL;
    if (ok)
        return result_set(context, report, "verdict", json_string(verdict_name(out->verdict)));
    out->verdict = SNUG_FAIL;
    out->found = (evidence){0}; /* The rows may have passed this check before a probe met a NaN. */
    if (out->finite_check)
        json_array_remove(json_object_get(report, "checks"), out->finite_check - 1);
    return candidate_gave_nan(out) && gate_fail_for_nan(set->memory, candidate->name, report);
}
