#include "gate/exam.h"

static panel *label_rows(const exam *paper, const answer_file *stored) {
    size_t count = paper->decisions.count ? paper->decisions.count : stored->count;
    panel *rows = POOL_ARRAY(paper->memory, panel, 1);
    if (!rows || !(rows->rows = POOL_ARRAY(paper->memory, token_row, count)) ||
        !(rows->labels = POOL_ARRAY(paper->memory, row_label, count)))
        return NULL;
    for (; rows->count < count; rows->count++) {
        const decision *row = paper->decisions.count ? &paper->decisions.rows[rows->count] : NULL;
        rows->labels[rows->count] = row ? row->label : stored->labels[rows->count];
        rows->rows[rows->count] = row ? row->prompt : (token_row){0};
        rows->tokens += rows->rows[rows->count].length;
    }
    return count ? rows : fail_null(paper->memory->context, "the reference %s holds no rows", stored->path);
}

static const answer *run_reference(const exam *paper) {
    model_arithmetic how = paper->how;
    how.session.cache_type_k = how.session.cache_type_v = NULL;
    exam_part all;
    if (!exam_part_make(paper->memory, paper, NULL, paper->rows->count, &all))
        return NULL;
    side *model = side_from_model(paper->memory->context, paper->model, all.inputs, &how);
    const answer *answers = model ? exam_answer(paper->memory, paper, &all, model, "running the reference") : NULL;
    side_close(model);
    return answers;
}

bool exam_set_rows(exam *paper, const answer_file *stored) {
    return (paper->rows = label_rows(paper, stored));
}

bool exam_set_answers(exam *paper, const answer_file *stored) {
    snug_context *context = paper->memory->context;
    if (!(paper->answers = stored ? answers_for_rows(paper->memory, stored, paper->rows) : run_reference(paper)))
        return false;
    const char *name = stored ? stored->path : paper->model->paths[0];
    for (size_t i = 0; i < paper->rows->count; i++)
        if (!answer_is_finite(paper->answers[i]))
            return fail_as(context, paper->answers[i].probs ? ERROR_NOT_FINITE : ERROR_ORDINARY,
                           "the reference %s has no %s for row '%s'", name,
                           paper->answers[i].probs ? "finite probabilities" : "answer", paper->rows->labels[i].id);
    return !stored || !stored->unequal_repeats ||
           fail(context, "the reference %s gives one id twice, with different probabilities", name);
}

bool exam_set_head(exam *paper, const snug_decision_options *options, json_t *result) {
    const decision *pointed = NULL;
    for (size_t i = 0; i < paper->decisions.count && !pointed; i++)
        pointed = paper->decisions.rows[i].scoring == BY_POINTER ? &paper->decisions.rows[i] : NULL;
    if (pointed && !options->pointer_head)
        return fail(paper->memory->context, "row '%s' has `marks`, which need --pointer-head", pointed->label.id);
    if (!pointed)
        return !(options->pointer_head || options->temperature) ||
               fail(paper->memory->context, "--pointer-head and --temperature are for decision rows with `marks`");
    pointer_head *head = POOL_ARRAY(paper->memory, pointer_head, 1);
    paper->head = head;
    return head && pointer_head_load(paper->memory, options->pointer_head, options->temperature, head) &&
           result_add_input(paper->memory->context, result, "pointer_head", options->pointer_head, NULL, 0) &&
           result_set(paper->memory->context, result, "settings.temperature", json_real(head->temperature));
}

static size_t *first_indices(pool *memory, size_t count) {
    size_t *indices = POOL_ARRAY(memory, size_t, count);
    for (size_t i = 0; indices && i < count; i++)
        indices[i] = i;
    return indices;
}

bool exam_part_make(pool *memory, const exam *paper, const size_t *rows, size_t count, exam_part *out) {
    if (!rows && !(rows = first_indices(memory, count)))
        return false;
    *out = (exam_part){rows, count, .inputs = paper->rows, .read = rows, .read_count = count};
    if (!paper->decisions.count)
        return true;
    panel *inputs = POOL_ARRAY(memory, panel, 1);
    out->decisions = (decision_list){POOL_ARRAY(memory, decision, count), count};
    if (!inputs || !out->decisions.rows)
        return false;
    for (size_t i = 0; i < count; i++)
        out->decisions.rows[i] = paper->decisions.rows[rows[i]];
    if (!decisions_as_panel(memory, out->decisions, inputs))
        return false;
    out->inputs = inputs;
    out->read_count = inputs->count;
    return (out->read = first_indices(memory, inputs->count));
}

const answer *exam_answer(pool *memory, const exam *paper, const exam_part *part, side *model, const char *phase) {
    const answer *given = decisions_answer(memory, part->decisions, model, paper->head, phase);
    answer *by_row = given ? POOL_ARRAY(memory, answer, paper->rows->count) : NULL;
    for (size_t i = 0; by_row && i < part->count; i++)
        by_row[part->rows[i]] = given[i];
    return by_row;
}

static bool require_finite(const exam *paper, const exam_part *part, const answer *answers, const side *model) {
    snug_context *context = paper->memory->context;
    for (size_t i = 0; i < part->count; i++)
        if (!answer_is_finite(answers[part->rows[i]]))
            return fail_as(context, ERROR_NOT_FINITE, "%s gives NaN for row %s", model->name,
                           paper->rows->labels[part->rows[i]].id) ||
                   fail_blaming(context, model->name);
    return true;
}

bool exam_score(pool *memory, const exam *paper, const exam_part *part, side *reference, side *candidate,
                const char *phase, evidence *out) {
    *out = (evidence){0};
    if (paper->of_text) {
        score_request request = {paper->rows, part->rows, part->count, paper->from, .phase = phase};
        return score_sides(memory, &request, reference ? reference : paper->reference, &candidate, 1, &out->scored);
    }
    const answer *expected = reference ? exam_answer(memory, paper, part, reference, NULL) : paper->answers;
    if (!expected || (reference && !require_finite(paper, part, expected, reference)))
        return false;
    const answer *given = exam_answer(memory, paper, part, candidate, phase);
    return given && require_finite(paper, part, given, candidate) &&
           answers_compare(memory, paper->rows, expected, given, out);
}
