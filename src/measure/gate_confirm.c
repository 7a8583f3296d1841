/* The worst rows, and whether libllama itself agrees about them. */
#include "measure/gate_run.h"

#include "measure/memory_plan.h"
#include "measure/row_choice.h"

enum { LISTED_ROWS = 10, CONFIRMED_ROWS = 5, CONFIRMED_TOKENS = 256 };

/* libllama may be this much worse than replay on those rows: 8-bit activations round chaotically. */
static const double TOLERATED_FACTOR = 2, TOLERATED_KLD = 1e-3;

/* A model without a quantized tensor has no 8-bit activations to show, and BLAS runs it many times faster. */
static side *open_in_engine(const exam *paper, const model_file *model, const panel *inputs) {
    bool quantized = false;
    for (size_t i = 0; i < model->tensor_count; i++)
        quantized |= model->tensors[i].type.block > 1;
    bool blas = engine_uses_blas() && (!quantized || paper->how.activations == ACTIVATIONS_FLOAT);
    model_arithmetic how = {.activations = blas ? ACTIVATIONS_FLOAT : ACTIVATIONS_Q8, .engine = true};
    return side_from_model(paper->memory->context, model, inputs, &how);
}

/* A reference that can run goes through libllama too, so that an f16 cache counts against neither. */
static bool score_in_engine(const gate_run *gate, const size_t *rows, size_t count, evidence *out) {
    const exam *paper = gate->paper;
    exam_part part;
    side *reference = NULL, *candidate = NULL;
    bool ok = exam_part_make(paper->memory, paper, rows, count, &part) &&
              (!paper->model || (reference = open_in_engine(paper, paper->model, part.inputs))) &&
              (candidate = open_in_engine(paper, gate->candidate->model, part.inputs));
    if (ok)
        candidate->name = gate->candidate->name;
    ok = ok && exam_score(paper->memory, paper, &part, reference, candidate, "confirming in libllama", out);
    side_close(candidate);
    side_close(reference);
    return ok;
}

static const row_scores *find_row(const evidence *seen, size_t row) {
    for (size_t i = 0; i < seen->scored.row_count; i++)
        if (seen->scored.rows[i].row == row)
            return &seen->scored.rows[i];
    return NULL;
}

/* The verdict of the bounds, with the rows of `replacing` in place of the gate's own. */
static bool judge_with(const gate_run *gate, const evidence *replacing, snug_status *verdict) {
    pool *memory = gate->paper->memory;
    evidence merged = gate->found;
    option_change *options = NULL;
    merged.scored.rows = pool_copy(memory, merged.scored.rows, merged.scored.row_count * sizeof(row_scores));
    if (merged.options)
        merged.options = options = pool_copy(memory, merged.options, gate->paper->rows->count * sizeof *options);
    for (size_t i = 0; !memory->failed && i < merged.scored.row_count; i++) {
        const row_scores *row = find_row(replacing, merged.scored.rows[i].row);
        if (row)
            merged.scored.rows[i] = *row;
        if (row && options && replacing->options)
            options[row->row] = replacing->options[row->row];
    }
    judgement judged = {0};
    bool ok = !memory->failed && rule_judge(gate->context, gate->request->rule, &merged, JUDGE_POINTS, &judged);
    *verdict = judged.verdict;
    judgement_free(&judged);
    return ok;
}

static bool engine_has_room(const gate_run *gate, const size_t *rows, size_t count) {
    const exam *paper = gate->paper;
    const model_file *models[] = {gate->candidate->model, paper->model};
    score_request request = {paper->rows, rows, count, .from = paper->from};
    return memory_allows_engine(gate->context, &(memory_needs){&request, models, paper->model ? 2 : 1, .candidates = 1},
                                &paper->how);
}

static bool confirm(gate_run *gate, const row_scores **worst, json_t *listed) {
    size_t rows[CONFIRMED_ROWS], count = 0;
    for (int64_t tokens = 0; count < MIN(CONFIRMED_ROWS, gate->found.scored.row_count) && tokens < CONFIRMED_TOKENS;
         count++)
        tokens += gate->paper->rows->rows[rows[count] = worst[count]->row].length;
    if (!engine_has_room(gate, rows, count))
        return gate_add_check(gate, "engine", CHECK_SKIPPED,
                              "libllama holds whole models, for which --memory has no room");
    evidence live;
    snug_status by_replay, by_engine;
    if (!score_in_engine(gate, rows, count, &live) || !judge_with(gate, &(evidence){0}, &by_replay) ||
        !judge_with(gate, &live, &by_engine))
        return false;
    double replay_kld = 0, engine_kld = 0;
    for (size_t i = 0; i < count; i++) {
        const row_scores *row = find_row(&live, rows[i]);
        replay_kld += row_scores_kld(worst[i]) / (double)count;
        engine_kld += row_scores_kld(row) / (double)count;
        if (!result_set(gate->context, json_array_get(listed, i), "engine",
                        json_pack("{s:o, s:f}", "kld", result_real(row_scores_kld(row)), "max_abs_dp",
                                  evidence_row_change(&live, row).abs_max)))
            return false;
    }
    /* A failure stands even if libllama is kinder: rows picked for being the worst tend to improve when run anew. */
    bool agrees = (by_engine != SNUG_FAIL || by_replay == SNUG_FAIL) &&
                  engine_kld <= TOLERATED_FACTOR * replay_kld + TOLERATED_KLD;
    gate->engine_disagrees = !agrees;
    return gate_add_check(gate, "engine", agrees ? SNUG_PASS : SNUG_INCONCLUSIVE,
                          "the worst rows (%zu) have a KLD of %.3g in libllama and %.3g in replay%s", count, engine_kld,
                          replay_kld, agrees ? "" : "; settle it with --engine");
}

bool gate_confirm_worst_rows(gate_run *gate) {
    const row_scores **worst = evidence_worst_first(gate->paper->memory, &gate->found);
    json_t *listed = json_array();
    if (!result_set(gate->context, gate->report, "worst_rows", listed) || !worst)
        return false;
    for (size_t i = 0; i < MIN(LISTED_ROWS, gate->found.scored.row_count); i++)
        if (json_array_append_new(listed, gate_describe_row(gate, worst[i])) != 0)
            return fail(gate->context, "out of memory");
    if (!gate->candidate->model)
        return gate_add_check(gate, "engine", CHECK_SKIPPED, "the candidate is not a model");
    if (gate->paper->how.activations == ACTIVATIONS_FLOAT && !engine_uses_blas())
        return gate_add_check(gate, "engine", CHECK_SKIPPED, "this llama.cpp cannot keep activations in floats");
    return gate->paper->how.engine ? gate_add_check(gate, "engine", SNUG_PASS, "every row ran in libllama")
                                   : confirm(gate, worst, listed);
}
