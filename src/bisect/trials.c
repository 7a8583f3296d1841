/* Running configurations on the selected rows. */
#include "bisect/bisect.h"

#include "gate/rules/row_choice.h"
#include "os/host.h"

#include <math.h>
#include <string.h>

/* The reference's graph runs every configuration, so a candidate that is all NaN can be repaired too. */
typedef struct {
    bisection *state;
    replay *run;
    replay_trail *trail; /* of the candidate; NULL if it gives NaN */
    bool trail_is_full;
    token_row *rows;
    float **hidden, **hidden_by_input;
} evaluator;

static const bisect_config CANDIDATE = {0};

/* The first layer whose input may differ from the candidate's. */
static int first_changed_layer(const bisect_weights *weights, const bisect_config *config) {
    int first = MAX(0, weights->space.layer_count - 1);
    for (size_t i = 0; i < weights->reference->tensor_count; i++) {
        tensor_role role = model_tensor_role(weights->reference->tensors[i].name);
        if (bisect_tensor(weights, config, i) != bisect_tensor(weights, &CANDIDATE, i) &&
            strcmp(role.kind, "output") != 0)
            first = MIN(first, MAX(0, role.layer));
    }
    return first;
}

static bool run_config(evaluator *bench, const bisect_config *config, int first_layer, bool with_trail,
                       const char *phase) {
    const bisect_weights *weights = &bench->state->weights;
    for (size_t i = 0; i < weights->reference->tensor_count; i++) {
        const model_tensor *exact = &weights->reference->tensors[i], *used = bisect_tensor(weights, config, i);
        replay_substitute(bench->run, exact, used == exact ? NULL : used);
    }
    replay_job job = {.rows = bench->rows,
                      .count = bench->state->selection.read_count,
                      .hidden = bench->hidden,
                      .trail = with_trail ? bench->trail : NULL,
                      .first_layer = first_layer,
                      .phase = phase};
    return replay_run(bench->run, &job) || fail_within(bench->state->context, "%s", phase);
}

/* True, with the error forgotten, if it was only a NaN. */
static bool forgive_nan(const evaluator *bench, const char *name) {
    snug_context *context = bench->state->context;
    if (!gate_error_is_nan(context, name))
        return false;
    context_forget_error(context);
    return true;
}

static bool fill_trail(evaluator *bench) {
    static const char PHASE[] = "keeping the candidate's activations";
    if ((bench->trail_is_full = run_config(bench, &CANDIDATE, 0, true, PHASE)))
        return true;
    replay_trail_free(bench->trail);
    bench->trail = NULL;
    return forgive_nan(bench, PHASE);
}

static bool judge_hidden_states(evaluator *bench, bisect_trial *trial) {
    bisection *state = bench->state;
    pool memory = {.context = state->context};
    side *logits = side_from_hidden(state->context, trial->name, replay_head(bench->run), bench->hidden_by_input,
                                    state->selection.inputs);
    evidence seen;
    judgement judged = {0};
    bool ok = logits && eval_subset_score(&memory, &state->choosing, &state->selection, NULL, logits, NULL, &seen) &&
              rule_judge(state->context, &state->target, &seen, JUDGE_POINTS, &judged);
    if (ok) {
        double mean = judged.all.values[seen.options ? STATISTIC_ROW_MEAN : STATISTIC_KLD_MEAN].mean;
        trial->outcome = (bisect_outcome){isnan(mean) ? INFINITY : mean, 0, judged.verdict != SNUG_FAIL};
        for (size_t i = 0; i < seen.scored.row_count; i++)
            trial->outcome.worst = MAX(trial->outcome.worst, evidence_row_error(&seen, &seen.scored.rows[i]));
    }
    judgement_free(&judged);
    side_close(logits);
    pool_free(&memory);
    return ok;
}

static bool measure(evaluator *bench, bisect_trial *trial) {
    int first = first_changed_layer(&bench->state->weights, &trial->config);
    if (first > 0 && bench->trail && !bench->trail_is_full && !fill_trail(bench))
        return false;
    first = bench->trail ? first : 0;
    if (run_config(bench, &trial->config, first, first > 0, trial->name) && judge_hidden_states(bench, trial))
        return true;
    trial->outcome = (bisect_outcome){INFINITY, INFINITY, false};
    return forgive_nan(bench, trial->name);
}

static bool evaluate(void *user, bisect_trial *trial) {
    evaluator *bench = user;
    const bisection *state = bench->state;
    if (bisect_recall_outcome(state, trial))
        return true;
    if (!measure(bench, trial))
        return false;
    /* The worst rows of a candidate that passes may well break a bound on a mean; that is no reason to repair it. */
    if (!state->options->target && strcmp(trial->stage, "candidate") == 0)
        trial->outcome.meets_target |= state->candidate_passed;
    return bisect_record_outcome(state, trial);
}

static bool lay_out_rows(evaluator *bench, pool *memory) {
    const eval_subset *part = &bench->state->selection;
    int64_t width = replay_head(bench->run).weight.shape[0];
    bench->rows = POOL_ARRAY(memory, token_row, part->read_count);
    bench->hidden = POOL_ARRAY(memory, float *, part->read_count);
    bench->hidden_by_input = POOL_ARRAY(memory, float *, part->inputs->count);
    for (size_t i = 0; i < part->read_count && !memory->failed; i++) {
        bench->rows[i] = part->inputs->rows[part->read[i]];
        bench->hidden[i] = bench->hidden_by_input[part->read[i]] =
            POOL_ARRAY(memory, float, width * bench->rows[i].length);
    }
    return !memory->failed;
}

bool bisect_run_search(bisection *state, bisect_findings *found) {
    snug_context *context = state->context;
    pool memory = {.context = context};
    evaluator bench = {.state = state, .trail = replay_trail_new(context)};
    /* Scoring takes memory too. */
    bool ok = bench.trail &&
              (bench.run = replay_open(context, &state->reference,
                                       &(replay_settings){.activations = state->choosing.how.activations,
                                                          .memory = MAX(host_memory_left(context) / 4 * 3, 1)})) &&
              lay_out_rows(&bench, &memory) &&
              bisect_search(&state->memory, &state->weights.space, evaluate, &bench, found);
    replay_trail_free(bench.trail);
    replay_close(bench.run);
    pool_free(&memory);
    return ok;
}
