/* The worst rows, and whether libllama itself agrees about them and about those with the largest activations. */
#include "gate/run.h"

#include "gate/rules/row_choice.h"
#include "measure/confirmation.h"

#include <math.h>

enum { LISTED_ROWS = 10, CONFIRMED_ROWS = 5, CONFIRMED_TOKENS = 256 };

/* A reference that can run goes through libllama too, so that an f16 cache counts against neither. */
static bool score_in_engine(const gate_run *gate, const size_t *rows, size_t count, evidence *out) {
    const eval_set *set = gate->set;
    eval_subset part;
    side *reference = NULL, *candidate = NULL;
    bool ok = eval_subset_make(set->memory, set, rows, count, &part) &&
              (!set->model || set->model->runtime == RUNTIME_IK ||
               (reference = side_to_confirm_against(gate->context, set->model, gate->candidate->model, part.inputs,
                                                    set->how.frugal))) &&
              (candidate = side_to_confirm(gate->context, gate->candidate->model, part.inputs, &set->how));
    if (ok)
        candidate->name = gate->candidate->name;
    ok = ok && eval_subset_score(set->memory, set, &part, reference, candidate, "confirming in libllama", out);
    side_close(candidate);
    side_close(reference);
    return ok;
}

/* The verdict of the bounds, with the rows of `replacing` in place of the gate's own. */
static bool judge_with(const gate_run *gate, const evidence *replacing, snug_status *verdict) {
    pool *memory = gate->set->memory;
    evidence merged = gate->found;
    option_change *options = NULL;
    merged.scored.rows = pool_copy(memory, merged.scored.rows, merged.scored.row_count * sizeof(row_scores));
    if (merged.options)
        merged.options = options = pool_copy(memory, merged.options, gate->set->rows->count * sizeof *options);
    for (size_t i = 0; !memory->failed && i < merged.scored.row_count; i++) {
        const row_scores *row = scores_find_row(&replacing->scored, merged.scored.rows[i].row);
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

/* The worst rows, and of decisions the one with the largest activation too. */
static size_t choose_rows(const gate_run *gate, const row_scores **worst, size_t *rows) {
    size_t count = 0;
    bool has_loudest = !gate->given || !scores_find_row(&gate->found.scored, gate->loudest_decision);
    for (int64_t tokens = 0; count < MIN(CONFIRMED_ROWS, gate->found.scored.row_count) && tokens < CONFIRMED_TOKENS;
         count++) {
        tokens += gate->set->rows->rows[rows[count] = worst[count]->row].length;
        has_loudest |= rows[count] == gate->loudest_decision;
    }
    if (!has_loudest)
        rows[count++] = gate->loudest_decision;
    return count;
}

static bool confirm_worst(gate_run *gate, const row_scores **worst, json_t *listed, confirmation *out) {
    size_t rows[CONFIRMED_ROWS + 1], count = choose_rows(gate, worst, rows);
    evidence live;
    snug_status by_replay, by_engine;
    if (!score_in_engine(gate, rows, count, &live) || !judge_with(gate, &(evidence){0}, &by_replay) ||
        !judge_with(gate, &live, &by_engine))
        return false;
    *out = (confirmation){.positions = live.scored.positions};
    for (size_t i = 0; i < count; i++) {
        const row_scores *row = scores_find_row(&live.scored, rows[i]);
        out->replay_kld += row_scores_kld(scores_find_row(&gate->found.scored, rows[i])) / (double)count;
        out->engine_kld += row_scores_kld(row) / (double)count;
        if (rows[i] != worst[i]->row)
            continue;
        if (isfinite(evidence_row_error(&live, row)))
            gate->engine_worst = MAX(gate->engine_worst, evidence_row_error(&live, row));
        if (!result_set(gate->context, json_array_get(listed, i), "engine",
                        json_pack("{s:o, s:f}", "kld", result_real(row_scores_kld(row)), "max_abs_dp",
                                  evidence_row_change(&live, row).abs_max)))
            return false;
    }
    /* A failure stands even if libllama is kinder: rows picked for being the worst tend to improve when run anew. A
     * rule for float activations need not hold with 8-bit ones. */
    activation_mode mode = gate->set->how.activations;
    out->agrees =
        (by_engine != SNUG_FAIL || by_replay == SNUG_FAIL || mode == ACTIVATIONS_FLOAT) && worst_rows_agree(out, mode);
    return true;
}

static bool confirm_loudest(gate_run *gate, confirmation *out) {
    const eval_set *set = gate->set;
    excerpt part;
    return excerpt_choose(set->memory, &gate->found.scored, gate->peaks, gate->candidate->model, &part) &&
           confirm_scores(&gate->found.scored, &part, set->reference, gate->candidate->model, &set->how, out);
}

static bool confirm(gate_run *gate, const row_scores **worst, json_t *listed) {
    confirmation of_worst, of_loudest;
    if (gate->run)
        replay_unload(gate->run);
    if (!confirm_worst(gate, worst, listed, &of_worst))
        return false;
    of_loudest = of_worst;
    if ((gate->set->of_text && !confirm_loudest(gate, &of_loudest)) ||
        !result_set(gate->context, gate->report, "confirmed",
                    confirmation_to_json(of_worst.agrees ? &of_loudest : &of_worst)))
        return false;
    gate->engine_disagrees = !of_worst.agrees || !of_loudest.agrees;
    if (of_worst.agrees && !of_loudest.agrees) {
        const char *cause = confirmation_explain(gate->set->memory, &of_loudest, gate->set->how.activations);
        return cause && gate_add_check(gate, "engine", SNUG_INCONCLUSIVE, "%s; settle it with --engine", cause);
    }
    return gate_add_check(gate, "engine", of_worst.agrees ? SNUG_PASS : SNUG_INCONCLUSIVE,
                          "the worst rows have a KLD of %.3g in libllama and %.3g in replay%s", of_worst.engine_kld,
                          of_worst.replay_kld, of_worst.agrees ? "" : "; settle it with --engine");
}

/* Its programs give no scores of single rows, so only those with the largest activations run there. */
static bool confirm_in_ik(gate_run *gate) {
    if (gate->found.of_replies)
        return gate_add_check(gate, "engine", SNUG_PASS, "every row ran in ik_llama.cpp");
    confirmation found = confirmation_missing(UNCONFIRMED_ON_DECISIONS);
    if (gate->run)
        replay_unload(gate->run);
    if ((gate->set->of_text && !confirm_loudest(gate, &found)) ||
        !result_set(gate->context, gate->report, "confirmed", confirmation_to_json(&found)))
        return false;
    if (found.gap)
        return gate_add_check(gate, "engine", CHECK_SKIPPED, "unconfirmed: %s", confirmation_gap_text(&found));
    gate->engine_disagrees = !found.agrees;
    if (found.agrees)
        return gate_add_check(gate, "engine", SNUG_PASS,
                              "some rows have a KLD of %.3g in ik_llama.cpp and %.3g in replay", found.engine_kld,
                              found.replay_kld);
    const char *cause = confirmation_explain(gate->set->memory, &found, gate->set->how.activations);
    return cause && gate_add_check(gate, "engine", SNUG_INCONCLUSIVE, "%s", cause);
}

bool gate_confirm_worst_rows(gate_run *gate) {
    const row_scores **worst = evidence_worst_first(gate->set->memory, &gate->found);
    json_t *listed = json_array();
    if (!result_set(gate->context, gate->report, "worst_rows", listed) || !worst)
        return false;
    for (size_t i = 0; !gate->found.of_replies && i < MIN(LISTED_ROWS, gate->found.scored.row_count); i++)
        if (!result_append(gate->context, listed, gate_describe_row(gate, worst[i])))
            return false;
    if (!gate->candidate->model)
        return gate_add_check(gate, "engine", CHECK_SKIPPED, "the candidate is not a model");
    if (gate->candidate->model->runtime == RUNTIME_IK)
        return confirm_in_ik(gate);
    return gate->found.of_replies || runs_in_quantized_kernels(&gate->set->how)
               ? gate_add_check(gate, "engine", SNUG_PASS, "every row ran in libllama")
               : confirm(gate, worst, listed);
}
