/* The rows that the search runs on: the candidate's worst, and a stratified draw of the others. */
#include "bisect/bisect.h"

#include "gate/rules/row_choice.h"
#include "measure/walk.h"

#include <math.h>
#include <string.h>

enum { WORST_ROWS = 20, STRATIFIED_ROWS = 20 };

/* Where libllama disagreed with replay, it is libllama's failure that the search must see. */
static double observed_worst(const gate_run *gate, const size_t *selected, size_t count) {
    double error = 0;
    const row_scores *scored = gate->found.scored.rows;
    for (const row_scores *row = scored; row < scored + gate->found.scored.row_count; row++)
        for (size_t i = 0; i < count; i++)
            if (selected[i] == row->row)
                error = fmax(error, evidence_row_error(&gate->found, row));
    if (gate->engine_disagrees)
        error = fmax(error, gate->engine_worst);
    return isfinite(error) ? error : 0;
}

static bool breaks_target_alone(const bisection *state, const evidence *all, const row_scores *row, bool *breaks) {
    row_scores only = *row;
    evidence alone = {{all->scored.source, all->scored.from, &only, 1, .positions = row->count},
                      .options = all->options};
    judgement judged;
    bool ok = rule_judge(state->context, &state->target, &alone, JUDGE_POINTS, &judged);
    *breaks = judged.verdict == SNUG_FAIL;
    judgement_free(&judged);
    return ok;
}

/* A flipped decision need not have the largest error, so rows that break the target go first. */
static bool take_worst_rows(const bisection *state, const evidence *found, const row_scores **worst, bool *taken,
                            size_t *rows, size_t *count) {
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < found->scored.row_count && *count < WORST_ROWS; i++) {
            bool wanted = !taken[worst[i]->row];
            if (wanted && pass == 0 && !breaks_target_alone(state, found, worst[i], &wanted))
                return false;
            if (wanted)
                taken[rows[(*count)++] = worst[i]->row] = true;
        }
    }
    return true;
}

bool bisect_select_rows(bisection *state, const gate_run *gate) {
    const eval_set *set = &state->choosing;
    const row_scores **worst = evidence_worst_first(&state->memory, &gate->found);
    bool *taken = POOL_ARRAY(&state->memory, bool, set->rows->count);
    size_t rows[WORST_ROWS + STRATIFIED_ROWS], count = 0;
    if (!worst || !taken)
        return false;
    for (size_t row = 0; row < set->rows->count; row++)
        taken[row] = (set->of_text && !scored_positions(set->rows->rows[row], set->from)) ||
                     !rule_covers_domain(&state->target, set->rows->labels[row].domain);
    if (!take_worst_rows(state, &gate->found, worst, taken, rows, &count) ||
        !rows_stratify(&state->memory, set->rows, taken, STRATIFIED_ROWS, rows, &count))
        return false;
    json_t *selection = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(selection, json_integer((json_int_t)rows[i]));
    return result_set(state->context, state->journal, "selection", selection) &&
           result_set(state->context, state->journal, "observed_worst", json_real(observed_worst(gate, rows, count)));
}

bool bisect_load_selection(bisection *state) {
    json_t *stored = NULL;
    const char *verdict = NULL;
    if (json_unpack(state->journal, "{s:o, s:F, s:{s:s}}", "selection", &stored, "observed_worst",
                    &state->weights.space.observed_worst, "before", "verdict", &verdict) != 0 ||
        !json_array_size(stored))
        return bisect_refuse_journal(state);
    state->candidate_passed = strcmp(verdict, verdict_name(SNUG_PASS)) == 0;
    size_t count = json_array_size(stored), *rows = POOL_ARRAY(&state->memory, size_t, count);
    json_t *ids = json_array();
    if (!result_set(state->context, state->result, "selection", ids) || !rows)
        return false;
    for (size_t i = 0; i < count; i++) {
        const json_t *row = json_array_get(stored, i);
        if (!json_is_integer(row) || (rows[i] = json_integer_value(row)) >= state->choosing.rows->count)
            return bisect_refuse_journal(state);
        json_array_append_new(ids, result_text(state->choosing.rows->labels[rows[i]].id));
    }
    return eval_subset_make(&state->memory, &state->choosing, rows, count, &state->selection) &&
           result_set(state->context, state->result, "before", json_incref(json_object_get(state->journal, "before")));
}
