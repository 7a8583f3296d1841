/* The smallest file that meets a rule. Half of the held-out documents steer the search; the other half are scored once,
 * at the end, and give the verdict. */
#include "base/size.h"
#include "engine/ik/tools.h"
#include "fit/check.h"
#include "gate/run.h"
#include "os/host.h"

#include <math.h>
#include <string.h>

/* The search stops when the sizes that pass and fail are this close, or when a file passes with this much strain. */
static const double SIZE_TOLERANCE = 0.015, ENOUGH_STRAIN = 0.9, WANTED_STRAIN = 0.95;
/* The room left for chance where a statistic has no interval. */
static const double LEAST_ROOM = 0.2;
/* Held-out KLD with room for chance, over predicted KLD: only where the first trial falls depends on it. */
static const double USUAL_UNDERSTATEMENT = 1.5;

typedef struct {
    uint64_t bytes;
    double predicted; /* KLD */
    double strain;    /* above 1, it is not expected to pass on fresh rows */
} trial;

typedef struct {
    const fit_inputs *inputs;
    checker *tool;
    plan *choices;
    fit_draft *draft;
    score_request steering, confirming;
    json_t *log;
    eval_set tasks[2]; /* the two halves, steering first, where they are decision rows */
    tokenizer *words;
} search;

/* Documents take turns, domain by domain, so that both halves see every domain that has two. Rows that calibrate the
 * file go to neither. */
static bool split_documents(search *self, pool *memory, const panel *rows, const fingerprint *calibration) {
    size_t *halves[2] = {POOL_ARRAY(memory, size_t, rows->count), POOL_ARRAY(memory, size_t, rows->count)},
           counts[2] = {0};
    bool *calibrated = POOL_ARRAY(memory, bool, rows->count);
    int *half_of = POOL_ARRAY(memory, int, rows->count), turn = 0;
    if (memory->failed || (calibration && !rows_mark_seen(memory, rows, calibration, calibrated, &(exposure){0})))
        return false;
    for (size_t first = 0; first < rows->count; first++) {
        if (calibrated[first])
            continue;
        for (size_t row = half_of[first] ? rows->count : first; row < rows->count; row++) {
            if (half_of[row] || calibrated[row] || strcmp(rows->labels[row].domain, rows->labels[first].domain) != 0)
                continue;
            turn = !turn;
            for (size_t other = row; other < rows->count; other++)
                if (strcmp(rows->labels[other].document, rows->labels[row].document) == 0)
                    half_of[other] = 1 + turn;
        }
        halves[half_of[first] - 1][counts[half_of[first] - 1]++] = first;
    }
    self->steering = (score_request){rows, halves[1], counts[1], FIRST_USEFUL_POSITION, .phase = "scoring a trial"};
    self->confirming = (score_request){rows, halves[0], counts[0], FIRST_USEFUL_POSITION, .phase = "confirming"};
    return counts[0] > 0 ||
           fail(memory->context, "a search needs two held-out documents or more, and %d for intervals%s",
                2 * BOOTSTRAP_MIN_CLUSTERS,
                counts[1] < rows->count ? "; text that also calibrates does not count" : "");
}

/* It borrows the rows, and is not sealed. */
static bool panel_of(pool *memory, const score_request *half, panel *out) {
    const panel *all = half->rows;
    *out = (panel){.rows = POOL_ARRAY(memory, token_row, half->selected),
                   .labels = POOL_ARRAY(memory, row_label, half->selected),
                   .count = half->selected,
                   .vocabulary = all->vocabulary,
                   .tokenizer_hash = all->tokenizer_hash};
    for (size_t i = 0; !memory->failed && i < half->selected; i++) {
        out->rows[i] = all->rows[half->selection[i]];
        out->labels[i] = all->labels[half->selection[i]];
    }
    return !memory->failed;
}

static bool take_half(const eval_set *all, const score_request *half, eval_set *out) {
    eval_subset part;
    *out = *all;
    if (!eval_subset_make(all->memory, all, half->selection, half->selected, &part))
        return false;
    out->decisions = part.decisions;
    return eval_set_label_rows(out, NULL);
}

/* Close `words` whatever the outcome. */
static bool read_tasks(search *self, pool *memory) {
    const fit_inputs *inputs = self->inputs;
    eval_set all = {memory, .model = &inputs->model, .how.activations = inputs->target.activations};
    bool ok = (all.words = self->words = tokenizer_open(inputs->context, &inputs->model)) &&
              decisions_load(memory, inputs->options->decisions, all.words, &all.decisions);
    for (size_t i = 0; ok && i < all.decisions.count; i++)
        ok = all.decisions.rows[i].scoring != BY_POINTER || fail(inputs->context, "fit takes no rows with `marks`");
    if (ok && inputs->target.runtime == RUNTIME_IK && decisions_expect_replies(all.decisions) &&
        !ik_has_tools(inputs->context))
        return fail(inputs->context, "the replies of a file for ik_llama.cpp need its llama-cli; add --runtime-tools");
    return ok && eval_set_label_rows(&all, NULL) && eval_set_check_rule(&all, &inputs->target.rule) &&
           split_documents(self, memory, all.rows, NULL) && take_half(&all, &self->steering, &self->tasks[0]) &&
           take_half(&all, &self->confirming, &self->tasks[1]);
}

static bool prepare_tasks(search *self, pool *memory, model_writer *header) {
    const gate_rule *rule = &self->inputs->target.rule;
    bool ok = read_tasks(self, memory) &&
              ((eval_set_check_rule(&self->tasks[0], rule) && eval_set_check_rule(&self->tasks[1], rule)) ||
               fail_within(memory->context, "in one half of the decision rows")) &&
              gate_record_choosing_rows(memory, self->tasks[0].rows, false, NULL, header);
    tokenizer_close(self->words);
    return ok;
}

bool fit_prepare_search(pool *memory, const fit_inputs *inputs, const fingerprint *calibration, model_writer *header) {
    snug_context *context = inputs->context;
    const gate_rule *rule = &inputs->target.rule;
    search self = {.inputs = inputs};
    if (inputs->options->decisions)
        return prepare_tasks(&self, memory, header);
    panel steering, confirming;
    if (!rule_check_rows(context, rule, &inputs->held_out, false) ||
        !split_documents(&self, memory, &inputs->held_out, calibration) ||
        !panel_of(memory, &self.steering, &steering) || !panel_of(memory, &self.confirming, &confirming))
        return false;
    if (!rule_check_rows(context, rule, &steering, false) || !rule_check_rows(context, rule, &confirming, false))
        return fail_within(context, "in one half of the held-out documents");
    return gate_record_choosing_rows(memory, &steering, true, NULL, header);
}

static bool run_original(search *self, json_t *result) {
    snug_context *context = self->inputs->context;
    for (eval_set *half = self->tasks; half < self->tasks + 2; half++) {
        half->how.memory = host_memory_left(context) / 2;
        if (!eval_set_find_answers(half, NULL))
            return false;
    }
    /* A later start of the same search has listed it. */
    return json_object_get(result, "decisions") ||
           (result_add_input(context, result, "decisions", self->inputs->options->decisions, NULL, 0) &&
            result_set(context, result, "decisions.rows", json_integer((json_int_t)self->tasks[1].rows->count)));
}

static bool answer_tasks(const search *self, pool *memory, const eval_set *half, evidence *seen) {
    model_file written = {0};
    const answer *given = NULL;
    bool ok = model_open(memory->context, self->draft->file.partial_path, MODEL_WITH_DATA, &written) &&
              (given = eval_set_run(memory, half, &written, &half->how, "scoring a trial")) &&
              eval_set_compare(memory, half, half->answers, given, seen);
    model_close(&written);
    return ok && (seen->scored.row_count == half->rows->count ||
                  fail_as(memory->context, ERROR_NOT_FINITE, "a trial gives NaN on the decision rows"));
}

/* The proof is still on the held-out text, all of it. */
static bool judge_on_tasks(search *self, judgement *out, fit_proof *proof) {
    pool memory = {.context = self->inputs->context};
    output_file *file = &self->draft->file;
    evidence seen;
    scores scored;
    bool ok = answer_tasks(self, &memory, &self->tasks[proof != NULL], &seen) &&
              rule_judge(memory.context, &self->inputs->target.rule, &seen, JUDGE_FULLY, out) &&
              (!proof ||
               (crew_score(self->tool->crew, &memory, file, held_out_request(self->inputs, "confirming"), &scored) &&
                (proof->statistics =
                     summary_json(memory.context, &scored, &(summary_request){BOOTSTRAP_DEFAULT_SEED, true, true})) &&
                proof_confirm(self->tool->crew, file, &scored, proof)));
    pool_free(&memory);
    return ok;
}

/* With a `proof` to fill in, on the confirming half; otherwise on the steering half. */
static bool judge_file(search *self, judgement *out, fit_proof *proof) {
    if (self->words)
        return judge_on_tasks(self, out, proof);
    pool memory = {.context = self->inputs->context};
    output_file *file = &self->draft->file;
    evidence seen = {0};
    bool ok = crew_score(self->tool->crew, &memory, file, proof ? self->confirming : self->steering, &seen.scored) &&
              rule_judge(memory.context, &self->inputs->target.rule, &seen, JUDGE_FULLY, out);
    if (ok && proof) {
        proof->statistics = json_incref(out->statistics);
        ok = proof_confirm(self->tool->crew, file, &seen.scored, proof);
    }
    pool_free(&memory);
    return ok;
}

static bool run_trial(search *self, uint64_t bytes, trial *out) {
    judgement judged = {0};
    bool ok = fit_write_checked(self->tool, bytes, self->choices, self->draft) && judge_file(self, &judged, NULL);
    /* Fresh rows must pass with their own interval, and their mean may lie as far again from this one. */
    double width = isfinite(judged.cautious_ratio) ? judged.cautious_ratio - judged.ratio : 0;
    *out = (trial){bytes, plan_cost(self->choices), judged.ratio + fmax(2 * width, LEAST_ROOM * judged.ratio)};
    if (ok) {
        context_note(self->inputs->context, "%s is at %.2f of the bound, or %.2f with room for chance.",
                     size_describe(self->draft->file.size).text, judged.ratio, out->strain);
        json_array_append_new(self->log,
                              json_pack("{s:I, s:o, s:o}", "bytes", (json_int_t)self->draft->file.size, "ratio",
                                        result_real(judged.ratio), "ratio_with_room", result_real(out->strain)));
    }
    judgement_free(&judged);
    return ok;
}

/* The least size between the two whose predicted KLD is at most `wanted`. */
static bool size_for(const search *self, double wanted, uint64_t low, uint64_t high, uint64_t *bytes) {
    while (high - low > high / 1000 + 1) {
        uint64_t middle = low + (high - low) / 2;
        if (!target_allocate(&self->inputs->target, middle, self->choices))
            return false;
        *(plan_cost(self->choices) <= wanted ? &high : &low) = middle;
    }
    *bytes = high;
    return true;
}

/* Strain goes as a power of the predicted KLD: the first, until two trials say otherwise. */
static double next_prediction(trial latest, trial earlier) {
    double power = log(latest.strain / earlier.strain) / log(latest.predicted / earlier.predicted);
    power = power > 0.3 && power < 2 ? power : 1;
    return latest.predicted * pow(WANTED_STRAIN / latest.strain, 1 / power);
}

static bool first_size(const search *self, uint64_t least, uint64_t most, uint64_t *bytes) {
    *bytes = MIN(MAX(model_parameters(&self->inputs->model) * 5 / 8, least), most);
    const gate_rule *rule = &self->inputs->target.rule;
    for (const rule_bound *bound = rule->bounds; bound < rule->bounds + rule->count; bound++)
        if (self->tool->crew->provider->curvature.has_scale && bound->statistic == &STATISTICS[STATISTIC_KLD_MEAN])
            return size_for(self, bound->limit / USUAL_UNDERSTATEMENT, least, most, bytes);
    return true;
}

/* The largest file counts as passing until it has been tried, so it is what a rule that nothing meets gets. */
static bool find_size(search *self) {
    plan_sizes range = plan_measure(self->choices);
    uint64_t failing = self->choices->header_bytes + range.least - 1,
             passing = self->choices->header_bytes + range.most, bytes = 0;
    trial latest = {0};
    if (!first_size(self, failing + 1, passing, &bytes))
        return false;
    for (int round = 0; round < FIT_MOST_TRIALS; round++) {
        trial earlier = latest;
        if (!run_trial(self, bytes, &latest))
            return false;
        *(latest.strain <= 1 ? &passing : &failing) = bytes;
        uint64_t step = (uint64_t)((double)passing * SIZE_TOLERANCE / 2);
        if (passing <= failing + 2 * step + 1 || (latest.strain <= 1 && latest.strain > ENOUGH_STRAIN))
            break;
        /* A bound such as no flips gives only yes or no, and a stepwise one can mislead: then halve the range. */
        bool guided = isnormal(latest.strain) && round < FIT_MOST_TRIALS / 2;
        bytes = (uint64_t)sqrt((double)failing * (double)passing);
        if (guided && !size_for(self, next_prediction(latest, earlier), failing + 1, passing, &bytes))
            return false;
        bytes = MAX(MIN(bytes, passing - step), failing + step + 1);
    }
    return latest.bytes == passing ? target_allocate(&self->inputs->target, passing, self->choices)
                                   : fit_write_checked(self->tool, passing, self->choices, self->draft);
}

bool fit_search(checker *tool, plan *choices, fit_draft *draft, fit_proof *proof, json_t *result) {
    snug_context *context = tool->crew->inputs->context;
    pool memory = {.context = context};
    search self = {tool->crew->inputs, tool, choices, draft, .log = json_array()};
    judgement judged = {0};
    bool ok = result_set(context, result, "search", self.log) &&
              (self.inputs->options->decisions
                   ? read_tasks(&self, &memory) && run_original(&self, result)
                   : split_documents(&self, &memory, &self.inputs->held_out, &tool->crew->provider->fingerprint)) &&
              find_size(&self) && judge_file(&self, &judged, proof) &&
              result_set(context, result, "verdict", json_string(verdict_name(judged.verdict))) &&
              result_set(context, result, "checks", json_incref(judged.checks)) &&
              (!self.words || result_set(context, result, "decisions.statistics", json_incref(judged.statistics)));
    judgement_free(&judged);
    tokenizer_close(self.words);
    pool_free(&memory);
    return ok;
}
