#include "gate/eval_set.h"

bool eval_set_label_rows(eval_set *set, const answer_file *stored) {
    size_t count = set->decisions.count ? set->decisions.count : stored->count;
    panel *rows = POOL_ARRAY(set->memory, panel, 1);
    if (!rows || !(rows->rows = POOL_ARRAY(set->memory, token_row, count)) ||
        !(rows->labels = POOL_ARRAY(set->memory, row_label, count)))
        return false;
    for (; rows->count < count; rows->count++) {
        const decision *row = set->decisions.count ? &set->decisions.rows[rows->count] : NULL;
        rows->labels[rows->count] = row ? row->label : stored->labels[rows->count];
        rows->rows[rows->count] = row ? row->prompt : (token_row){0};
        rows->tokens += rows->rows[rows->count].length;
    }
    set->rows = rows;
    return count || fail(set->memory->context, "the reference %s holds no rows", stored->path);
}

bool eval_set_check_rule(const eval_set *set, const gate_rule *rule) {
    return rule_check_rows(set->memory->context, rule, set->rows, !set->of_text) &&
           (set->of_text || decisions_check_rule(set->memory->context, set->decisions, rule));
}

const answer *eval_set_run(pool *memory, const eval_set *set, const model_file *model, const model_arithmetic *how,
                           const char *phase) {
    if (decisions_expect_replies(set->decisions))
        return decisions_generate(memory, set->decisions, model, set->words, how, phase);
    eval_subset all;
    if (!eval_subset_make(memory, set, NULL, set->rows->count, &all))
        return NULL;
    side *opened = side_from_model(memory->context, model, all.inputs, how);
    const answer *answers = opened ? eval_subset_answer(memory, set, &all, opened, phase) : NULL;
    side_close(opened);
    return answers;
}

bool eval_set_compare(pool *memory, const eval_set *set, const answer *reference, const answer *candidate,
                      evidence *out) {
    return answers_compare(memory, set->rows, reference, candidate, out) &&
           answers_mark(memory, set->decisions, reference, candidate, out);
}

static const answer *run_reference(const eval_set *set) {
    model_arithmetic how = set->how;
    how.session.cache_type_k = how.session.cache_type_v = NULL;
    return eval_set_run(set->memory, set, set->model, &how, "running the reference");
}

bool eval_set_find_answers(eval_set *set, const answer_file *stored) {
    snug_context *context = set->memory->context;
    if (!(set->answers = stored ? answers_for_rows(set->memory, stored, set->rows) : run_reference(set)))
        return false;
    const char *name = stored ? stored->path : set->model->paths[0];
    for (size_t i = 0; i < set->rows->count; i++)
        if (!answer_is_finite(set->answers[i]))
            return fail_as(context, set->answers[i].probs ? ERROR_NOT_FINITE : ERROR_ORDINARY,
                           "the reference %s has no %s for row '%s'", name,
                           set->answers[i].probs ? "finite probabilities" : "answer", set->rows->labels[i].id);
    return !stored || !stored->unequal_repeats ||
           fail(context, "the reference %s gives one id twice, with different probabilities", name);
}

bool eval_set_load_head(eval_set *set, const snug_decision_options *options, json_t *result) {
    const decision *pointed = NULL;
    for (size_t i = 0; i < set->decisions.count && !pointed; i++)
        pointed = set->decisions.rows[i].scoring == BY_POINTER ? &set->decisions.rows[i] : NULL;
    if (pointed && !options->pointer_head)
        return fail(set->memory->context, "row '%s' has `marks`, which need --pointer-head", pointed->label.id);
    if (!pointed)
        return !(options->pointer_head || options->temperature) ||
               fail(set->memory->context, "--pointer-head and --temperature are for decision rows with `marks`");
    pointer_head *head = POOL_ARRAY(set->memory, pointer_head, 1);
    set->head = head;
    return head && pointer_head_load(set->memory, options->pointer_head, options->temperature, head) &&
           result_add_input(set->memory->context, result, "pointer_head", options->pointer_head, NULL, 0) &&
           result_set(set->memory->context, result, "settings.temperature", json_real(head->temperature));
}

static size_t *first_indices(pool *memory, size_t count) {
    size_t *indices = POOL_ARRAY(memory, size_t, count);
    for (size_t i = 0; indices && i < count; i++)
        indices[i] = i;
    return indices;
}

bool eval_subset_make(pool *memory, const eval_set *set, const size_t *rows, size_t count, eval_subset *out) {
    if (!rows && !(rows = first_indices(memory, count)))
        return false;
    *out = (eval_subset){rows, count, .inputs = set->rows, .read = rows, .read_count = count};
    if (!set->decisions.count)
        return true;
    panel *inputs = POOL_ARRAY(memory, panel, 1);
    out->decisions = (decision_list){POOL_ARRAY(memory, decision, count), count};
    if (!inputs || !out->decisions.rows)
        return false;
    for (size_t i = 0; i < count; i++)
        out->decisions.rows[i] = set->decisions.rows[rows[i]];
    if (!decisions_as_panel(memory, out->decisions, inputs))
        return false;
    out->inputs = inputs;
    out->read_count = inputs->count;
    return (out->read = first_indices(memory, inputs->count));
}

const answer *eval_subset_answer(pool *memory, const eval_set *set, const eval_subset *part, side *model,
                                 const char *phase) {
    const answer *given = decisions_answer(memory, part->decisions, model, set->head, phase);
    answer *by_row = given ? POOL_ARRAY(memory, answer, set->rows->count) : NULL;
    for (size_t i = 0; by_row && i < part->count; i++)
        by_row[part->rows[i]] = given[i];
    return by_row;
}

static bool require_finite(const eval_set *set, const eval_subset *part, const answer *answers, const side *model) {
    snug_context *context = set->memory->context;
    for (size_t i = 0; i < part->count; i++)
        if (!answer_is_finite(answers[part->rows[i]]))
            return fail_as(context, ERROR_NOT_FINITE, "%s gives NaN for row %s", model->name,
                           set->rows->labels[part->rows[i]].id) ||
                   fail_blaming(context, model->name);
    return true;
}

bool eval_subset_score(pool *memory, const eval_set *set, const eval_subset *part, side *reference, side *candidate,
                       const char *phase, evidence *out) {
    *out = (evidence){0};
    if (set->of_text) {
        score_request request = {set->rows, part->rows, part->count, set->from, .phase = phase};
        return score_sides(memory, &request, reference ? reference : set->reference, &candidate, 1, &out->scored);
    }
    const answer *expected = reference ? eval_subset_answer(memory, set, part, reference, NULL) : set->answers;
    if (!expected || (reference && !require_finite(set, part, expected, reference)))
        return false;
    const answer *given = eval_subset_answer(memory, set, part, candidate, phase);
    return given && require_finite(set, part, given, candidate) && eval_set_compare(memory, set, expected, given, out);
}
