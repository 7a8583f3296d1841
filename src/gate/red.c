/* Red arms: changes that must break the rule, or else a PASS means nothing. Each is judged against the unperturbed
 * candidate, so that the candidate's own errors cannot turn it red. */
#include "gate/run.h"

#include "format/model_layout.h"

#include <math.h>
#include <string.h>

enum { KEPT_TOKENS = 2 };

static double positions_under(const rule_bound *bound, const scores *scored) {
    int64_t count = 0;
    for (const row_scores *row = scored->rows; row < scored->rows + scored->row_count; row++)
        if (rule_bound_covers(bound, scored->source->labels[row->row].domain))
            count += row->count;
    return (double)count;
}

/* An arm has fewer positions than the rows for which a bound on a count was written. */
static bool judge_arm(const gate_run *gate, const evidence *changed, judgement *judged) {
    gate_rule rule = *gate->request->rule;
    if (!(rule.bounds = pool_copy(gate->set->memory, rule.bounds, rule.count * sizeof *rule.bounds)))
        return false;
    for (rule_bound *bound = rule.bounds; bound < rule.bounds + rule.count; bound++)
        if (bound->statistic->traits & IS_COUNT)
            bound->limit *= fmin(1, positions_under(bound, &changed->scored) /
                                        fmax(positions_under(bound, &gate->found.scored), 1));
    return rule_judge(gate->context, &rule, changed, JUDGE_POINTS, judged);
}

bool gate_add_red_arm(gate_run *gate, const char *name, const evidence *changed, const char *reason) {
    json_t *arm = NULL;
    judgement judged = {0};
    if (!changed)
        arm = json_pack("{s:o, s:n, s:o}", "name", result_text(name), "red", "note", result_text(reason));
    else if (!changed->scored.row_count)
        arm = json_pack("{s:o, s:b, s:i}", "name", result_text(name), "red", false, "rows", 0);
    else if (judge_arm(gate, changed, &judged))
        arm = json_pack("{s:o, s:b, s:I, s:O}", "name", result_text(name), "red", judged.verdict == SNUG_FAIL, "rows",
                        (json_int_t)changed->scored.row_count, "checks", judged.checks);
    if (judged.verdict == SNUG_FAIL)
        gate->red_arms++;
    else if (changed && !gate->green_arm)
        gate->green_arm = name;
    judgement_free(&judged);
    return result_append(gate->context, json_object_get(gate->report, "red_arms"), arm);
}

bool gate_check_red_arms(gate_run *gate) {
    if (gate->green_arm)
        return gate_add_check(gate, "red_arms", SNUG_INCONCLUSIVE, "%s does not break the rule", gate->green_arm);
    return gate_add_check(gate, "red_arms", SNUG_PASS, "every arm that ran (%zu) breaks the rule", gate->red_arms);
}

int32_t *swap_context(pool *memory, token_row row, token_row donor) {
    int32_t *tokens = pool_copy(memory, row.tokens, row.length * sizeof *tokens);
    int64_t kept = MIN(KEPT_TOKENS, row.length / 4);
    /* Out of step with the donor, which may be this very row or share its template. */
    for (int64_t i = MIN(kept, 1); tokens && i < row.length - kept; i++)
        tokens[i] = donor.tokens[(i + donor.length / 2) % donor.length];
    return tokens;
}

static bool probe_damaged(gate_run *gate, const model_tensor *table, const panel *inputs, damage_probe *probe,
                          const void *user, evidence *changed) {
    pool memory = {.context = gate->context};
    uint64_t row_bytes = tensor_type_row_bytes(&table->type, table->shape[0]);
    uint8_t *bytes = pool_alloc(&memory, table->bytes, 1);
    if (!bytes)
        return false;
    memcpy(bytes, table->data + row_bytes, table->bytes - row_bytes);
    memcpy(bytes + table->bytes - row_bytes, table->data, row_bytes);
    model_tensor moved = *table;
    moved.data = bytes;
    replay_substitute(gate->run, table, &moved);
    side *damaged = side_from_replay(gate->context, "the damaged copy", gate->run, inputs);
    bool ok = damaged && probe(gate, damaged, user, changed);
    side_close(damaged);
    replay_substitute(gate->run, table, NULL);
    pool_free(&memory);
    return ok;
}

bool gate_damage_tensor(gate_run *gate, const panel *inputs, damage_probe *probe, const void *user) {
    static const char NAME[] = "damaged_tensor";
    const model_tensor *table = gate->candidate->model ? model_embedding(gate->candidate->model) : NULL;
    if (!table)
        return gate_add_red_arm(gate, NAME, NULL, "the candidate has no tensors to damage");
    if (!gate_replay(gate)) {
        if (gate_error_is_nan(gate->context, gate->candidate->name))
            return false;
        /* --engine is the way to gate a model that replay cannot run. */
        const char *cause = gate_take_error(gate->set->memory, gate->candidate->name);
        return cause && context_running(gate->context) && gate_add_red_arm(gate, NAME, NULL, cause);
    }
    evidence changed;
    return probe_damaged(gate, table, inputs, probe, user, &changed) && gate_add_red_arm(gate, NAME, &changed, NULL);
}
