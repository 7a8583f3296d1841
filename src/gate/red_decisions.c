/* Probes of decision rows: a repeat, the built-in red arms, and the user's own. */
#include "gate/run.h"

#include "base/random.h"
#include "gate/rules/row_choice.h"

#include <string.h>

enum { RED_ARM_ROWS = 24, SHUFFLE_SEED = 1 };

const char *red_arm_path(const char *given) {
    const char *equals = file_exists(given) ? NULL : strchr(given, '=');
    return equals ? equals + 1 : given;
}

static bool load_perturbed(const gate_run *gate, const char *given, perturbed_rows *out) {
    const eval_set *set = gate->set;
    pool *memory = set->memory;
    const char *path = red_arm_path(given);
    if (!(out->name = path > given ? pool_string(memory, given, path - given - 1) : file_base_name(path)))
        return false;
    if (set->of_text)
        return fail(gate->context, "--red takes perturbed decision rows, and these rows are running text");
    bool stored = !gate->candidate->model;
    if (stored != answers_are_in(path) && file_exists(path) && !file_hides_kind(path))
        return fail(gate->context, "%s must hold perturbed %s, like the candidate", path,
                    stored ? "rows' probabilities" : "decision rows to run");
    if (stored ? !answers_load(memory, path, &out->stored) : !decisions_load(memory, path, set->words, &out->decisions))
        return false;
    if (!stored && decisions_expect_replies(out->decisions) != decisions_expect_replies(set->decisions))
        return fail(gate->context, "of %s and the gated rows, one has options and the other replies to generate", path);
    size_t count = stored ? out->stored.count : out->decisions.count;
    row_label *labels = stored ? out->stored.labels : POOL_ARRAY(memory, row_label, count);
    for (size_t i = 0; labels && i < out->decisions.count; i++)
        labels[i] = out->decisions.rows[i].label;
    if (!count)
        return fail(gate->context, "%s holds no rows", path);
    if (!labels || !(out->rows = labels_match(memory, labels, count, set->rows->labels, set->rows->count)))
        return false;
    for (size_t i = 0; i < count; i++)
        if (out->rows[i] == SIZE_MAX)
            return fail(gate->context, "%s perturbs the row '%s', which is not among the gated rows", path,
                        labels[i].id);
    return !gate->inputs_of || result_add_input(gate->context, gate->inputs_of, "red", path, NULL, 0);
}

perturbed_rows *gate_load_perturbed_rows(const gate_run *gate) {
    snug_strings red = gate->request->red;
    perturbed_rows *arms = POOL_ARRAY(gate->set->memory, perturbed_rows, red.count);
    for (size_t i = 0; arms && i < red.count; i++)
        if (!load_perturbed(gate, red.items[i], &arms[i]))
            return NULL;
    return arms;
}

/* answers[i] stands in for the evaluation set's row rows[i]. */
static bool compare_to_given(const gate_run *gate, const answer *answers, const size_t *rows, size_t count,
                             evidence *changed) {
    const eval_set *set = gate->set;
    answer *by_row = answers ? POOL_ARRAY(set->memory, answer, set->rows->count) : NULL;
    for (size_t i = 0; by_row && i < count; i++)
        by_row[rows[i]] = answers[i];
    return by_row && eval_set_compare(set->memory, set, gate->given, by_row, changed);
}

static const answer *run_decisions(gate_run *gate, decision_list list) {
    const eval_set *set = gate->set;
    if (decisions_expect_replies(list))
        return decisions_generate(set->memory, list, gate->candidate->model, set->words, &set->how, "trying a red arm");
    panel inputs;
    side *model = decisions_as_panel(gate->set->memory, list, &inputs) ? gate_open_side(gate, &inputs) : NULL;
    const answer *answers = model ? decisions_answer(gate->set->memory, list, model, gate->set->head, NULL) : NULL;
    side_close(model);
    return answers;
}

static bool repeat_row(gate_run *gate, const eval_subset *sample) {
    if (gate->found.of_replies)
        return gate_add_check(gate, "repeat", CHECK_SKIPPED, "each reply is generated once");
    const decision *first = sample->decisions.rows, *other = first + sample->count - 1;
    const answer *answers = run_decisions(gate, (decision_list){(decision[]){*first, *other, *first}, 3});
    bool equal = answers && memcmp((const uint8_t *)answers[0].probs, (const uint8_t *)answers[2].probs,
                                   answers[0].count * sizeof(double)) == 0;
    return answers && gate_add_check(gate, "repeat", equal ? SNUG_PASS : SNUG_FAIL,
                                     "a row run again after another is %sbit-equal", equal ? "" : "not ");
}

static bool swap_prompts(gate_run *gate, const eval_subset *sample, evidence *changed) {
    pool *memory = gate->set->memory;
    const decision *rows = sample->decisions.rows;
    decision_list swapped = {pool_copy(memory, rows, sample->count * sizeof *rows), sample->count};
    for (size_t i = 0; swapped.rows && i < sample->count; i++) {
        int32_t *tokens = swap_context(memory, rows[i].prompt, rows[(i + 1) % sample->count].prompt);
        for (int64_t mark = 0; tokens && rows[i].marks && mark <= rows[i].option_count; mark++)
            tokens[rows[i].marks[mark]] = rows[i].prompt.tokens[rows[i].marks[mark]];
        swapped.rows[i].prompt.tokens = tokens;
    }
    return swapped.rows && !memory->failed &&
           compare_to_given(gate, run_decisions(gate, swapped), sample->rows, sample->count, changed);
}

static bool probe_damage(gate_run *gate, side *damaged, const void *user, evidence *changed) {
    const eval_subset *sample = user;
    const answer *answers = decisions_answer(gate->set->memory, sample->decisions, damaged, gate->set->head, NULL);
    return compare_to_given(gate, answers, sample->rows, sample->count, changed);
}

static bool counts_for_rule(const gate_run *gate, size_t row) {
    const gate_rule *rule = gate->request->rule;
    for (const rule_bound *bound = rule->bounds; bound < rule->bounds + rule->count; bound++)
        if (rule_bound_covers(bound, gate->set->rows->labels[row].domain) &&
            (decision_marks(&gate->set->decisions.rows[row]) & bound->statistic->mark) == bound->statistic->mark)
            return true;
    return !rule->count;
}

static bool probe_model(gate_run *gate) {
    const eval_set *set = gate->set;
    bool *taken = POOL_ARRAY(set->memory, bool, set->rows->count);
    size_t rows[RED_ARM_ROWS], count = 0;
    eval_subset sample;
    evidence changed;
    for (size_t row = 0; taken && row < set->rows->count; row++)
        taken[row] = !counts_for_rule(gate, row);
    if (!taken || !rows_stratify(set->memory, set->rows, taken, RED_ARM_ROWS, rows, &count) ||
        !eval_subset_make(set->memory, set, rows, count, &sample) || !repeat_row(gate, &sample))
        return false;
    return !gate->request->red_arms ||
           (swap_prompts(gate, &sample, &changed) && gate_add_red_arm(gate, "swapped_context", &changed, NULL) &&
            (gate->found.of_replies
                 ? gate_add_red_arm(gate, "damaged_tensor", NULL, "replies are generated from the file as it is")
                 : gate_damage_tensor(gate, sample.inputs, probe_damage, &sample)));
}

/* In a shuffled order, each row takes the answer of the last one with as many options. The first turns its own. */
static bool swap_answers(gate_run *gate, evidence *changed) {
    pool *memory = gate->set->memory;
    size_t count = gate->found.scored.row_count, *rows = POOL_ARRAY(memory, size_t, count);
    answer *swapped = POOL_ARRAY(memory, answer, count), *last = POOL_ARRAY(memory, answer, DECISION_MAX_OPTIONS + 1);
    if (memory->failed)
        return false;
    uint64_t random = SHUFFLE_SEED;
    for (size_t i = 0; i < count; i++) {
        size_t place = random_below(&random, i + 1);
        rows[i] = rows[place];
        rows[place] = gate->found.scored.rows[i].row;
    }
    for (size_t i = 0; i < count; i++) {
        answer own = gate->given[rows[i]];
        swapped[i] = last[own.count];
        last[own.count] = own;
        double *turned = swapped[i].probs ? NULL : POOL_ARRAY(memory, double, own.count);
        for (int64_t option = 0; turned && option < own.count; option++)
            turned[option] = own.probs[(option + 1) % own.count];
        if (turned)
            swapped[i] = (answer){turned, .count = own.count};
    }
    return !memory->failed && compare_to_given(gate, swapped, rows, count, changed);
}

static bool probe_stored(gate_run *gate) {
    const answer_file *file = gate->candidate->stored;
    evidence changed;
    return (file->repeats ? gate_add_check(gate, "repeat", file->unequal_repeats ? SNUG_FAIL : SNUG_PASS,
                                           "%zu of %zu rows that were run again are bit-equal",
                                           file->repeats - file->unequal_repeats, file->repeats)
                          : gate_add_check(gate, "repeat", CHECK_SKIPPED, "no id comes twice in the file")) &&
           (!gate->request->red_arms ||
            (swap_answers(gate, &changed) && gate_add_red_arm(gate, "swapped_context", &changed, NULL) &&
             gate_damage_tensor(gate, NULL, NULL, NULL)));
}

bool gate_probe_decisions(gate_run *gate, const perturbed_rows *perturbed) {
    bool ok = gate->candidate->model ? probe_model(gate) : probe_stored(gate);
    for (const perturbed_rows *arm = perturbed; ok && arm < perturbed + gate->request->red.count; arm++) {
        const answer *answers = arm->decisions.count ? run_decisions(gate, arm->decisions) : arm->stored.answers;
        evidence changed;
        ok = compare_to_given(gate, answers, arm->rows, arm->decisions.count + arm->stored.count, &changed) &&
             gate_add_red_arm(gate, arm->name, &changed, NULL);
    }
    return ok;
}
