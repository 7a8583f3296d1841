/* The rows that choose a repair, and those held out to judge it. */
#include "bisect/bisect.h"

#include "compare/rows.h"
#include "measure/walk.h"

#include <string.h>

/* A search reads its 40 rows about twenty times, so they are short. */
enum { DEFAULT_ROW_LENGTH = 64, DEFAULT_TOKENS = 12288 };

/* Two documents in five, or rows where there is only one document. Rows that a red arm perturbs stay with the others.
 */
static bool *hold_out(bisection *state, const row_label *labels, size_t count) {
    pool *memory = &state->memory;
    row_label *documents = POOL_ARRAY(memory, row_label, count), *perturbed = NULL;
    bool *held = POOL_ARRAY(memory, bool, count), *stays = POOL_ARRAY(memory, bool, count), several = false;
    size_t perturbed_count = 0, seen = 0, held_count = 0;
    snug_strings red = state->options->decisions.red;
    for (size_t i = 0; !state->choosing.of_text && i < red.count; i++)
        if (!labels_append(memory, red_arm_path(red.items[i]), &perturbed, &perturbed_count))
            return NULL;
    if (memory->failed)
        return NULL;
    for (size_t i = 0; i < count; i++)
        several |= strcmp(labels[i].document, labels[0].document) != 0;
    for (size_t i = 0; i < count; i++)
        documents[i].id = several ? labels[i].document : labels[i].id;
    const size_t *first = labels_match(memory, documents, count, documents, count);
    const size_t *in_arm = labels_match(memory, labels, count, perturbed, perturbed_count);
    if (!first || !in_arm)
        return NULL;
    for (size_t i = 0; i < count; i++)
        stays[first[i]] |= in_arm[i] != SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        held[i] = first[i] < i ? held[first[i]] : !stays[i] && seen++ % 5 % 2 == 1;
        held_count += held[i];
    }
    return held_count ? held : fail_null(state->context, "too few rows to hold any out; give more, or --held-out");
}

static bool make_panel(bisection *state, snug_strings sources, const char *role, panel *out) {
    const snug_rows_options *rows = &state->options->rows;
    bool sealed = sources.count && panel_has_magic(sources.items[0]);
    panel_request request = {sources, BUILT_IN_HELD_OUT, .row_length = rows->row_length, .max_tokens = rows->tokens};
    request.row_length = request.row_length || sealed ? request.row_length : DEFAULT_ROW_LENGTH;
    request.max_tokens = request.max_tokens || sealed ? request.max_tokens : DEFAULT_TOKENS;
    return panel_make(state->context, &state->reference, &request, out) &&
           panel_add_inputs(state->context, out, role, state->result);
}

static bool make_given_rows(bisection *state, panel *out) {
    const snug_rows_options *rows = &state->options->rows;
    if (!rows->panel)
        return make_panel(state, rows->text, "text", out);
    return rows_make(state->context, rows, &state->reference, false, out) &&
           panel_add_inputs(state->context, out, "text", state->result);
}

static bool take_rows(bisection *state, const panel *all, const bool *held, bool wanted, panel *out) {
    token_row *rows = POOL_ARRAY(&state->memory, token_row, all->count);
    row_label *labels = POOL_ARRAY(&state->memory, row_label, all->count);
    size_t count = 0;
    for (size_t i = 0; rows && labels && i < all->count; i++) {
        rows[count] = all->rows[i];
        labels[count] = all->labels[i];
        count += held[i] == wanted;
    }
    bool ok = rows && labels &&
              panel_from_rows(state->context, rows, labels, count, all->vocabulary, &all->tokenizer_hash, out);
    out->block_tokens = all->block_tokens;
    return ok;
}

static bool read_text(bisection *state) {
    const snug_bisect_options *options = state->options;
    if (options->observed || options->decisions.pointer_head || options->decisions.temperature)
        return fail(state->context, "--observed, --pointer-head and --temperature need --decisions");
    state->choosing.rows = &state->choosing_rows;
    state->held_out.rows = &state->held_out_rows;
    if (options->held_out.count)
        return make_given_rows(state, &state->choosing_rows) &&
               make_panel(state, options->held_out, "held_out", &state->held_out_rows);
    panel all;
    const bool *held = NULL;
    bool ok = make_given_rows(state, &all) && (held = hold_out(state, all.labels, all.count)) &&
              take_rows(state, &all, held, false, &state->choosing_rows) &&
              take_rows(state, &all, held, true, &state->held_out_rows);
    panel_free(&all);
    return ok;
}

static bool load_decisions(bisection *state, const char *path, const char *role, decision_list *out) {
    return decisions_load(&state->memory, path, state->words, out) &&
           (!decisions_expect_replies(*out) ||
            fail(
                state->context,
                "bisect does not generate replies, so the rows of %s need options; `fit --rule` takes them as they are",
                path)) &&
           result_add_input(state->context, state->result, role, path, NULL, 0);
}

static bool split_decisions(bisection *state, const eval_set *all) {
    const bool *held = hold_out(state, all->rows->labels, all->rows->count);
    decision_list *lists[2] = {&state->choosing.decisions, &state->held_out.decisions};
    for (int half = 0; half < 2; half++)
        if (!held || !(lists[half]->rows = POOL_ARRAY(&state->memory, decision, all->rows->count)))
            return false;
    for (size_t i = 0; i < all->rows->count; i++)
        lists[held[i]]->rows[lists[held[i]]->count++] = all->decisions.rows[i];
    return true;
}

/* It may answer held-out rows too, but no others. */
static bool load_observed(bisection *state) {
    const char *path = state->options->observed;
    const panel *choosing = state->choosing.rows, *held_out = state->held_out.rows;
    size_t count = choosing->count + held_out->count;
    row_label *labels = POOL_ARRAY(&state->memory, row_label, count);
    for (size_t i = 0; labels && i < count; i++)
        labels[i] = i < choosing->count ? choosing->labels[i] : held_out->labels[i - choosing->count];
    return labels && answers_load(&state->memory, path, &state->observed) &&
           answers_check_rows(&state->memory, &state->observed, labels, count, state->options->decisions.path) &&
           result_add_input(state->context, state->result, "observed", path, NULL, 0);
}

static bool read_decisions(bisection *state) {
    const snug_bisect_options *options = state->options;
    if (!decisions_check_options(state->context, &options->rows))
        return false;
    if (options->held_out.count > 1)
        return fail(state->context, "--held-out takes one file of decision rows");
    eval_set all = {.memory = &state->memory};
    if (!(state->words = tokenizer_open(state->context, &state->reference)) ||
        !load_decisions(state, options->decisions.path, "decisions", &all.decisions) ||
        !eval_set_load_head(&all, &options->decisions, state->result))
        return false;
    state->choosing.words = state->held_out.words = state->words;
    state->choosing.head = state->held_out.head = all.head;
    if (options->held_out.count)
        state->choosing.decisions = all.decisions;
    return (options->held_out.count
                ? load_decisions(state, options->held_out.items[0], "held_out", &state->held_out.decisions)
                : eval_set_label_rows(&all, NULL) && split_decisions(state, &all)) &&
           eval_set_label_rows(&state->choosing, NULL) && eval_set_label_rows(&state->held_out, NULL) &&
           (!options->observed || load_observed(state));
}

static bool check_rows(const bisection *state, const eval_set *set, const char *key) {
    snug_context *context = state->context;
    return (!set->of_text || request_check(context, &(score_request){.rows = set->rows, .from = set->from})) &&
           (eval_set_check_rule(set, &state->rule) ||
            fail_within(context, "among the %s rows", set == &state->held_out ? "held-out" : "choosing")) &&
           result_set(
               context, state->result, key,
               json_pack("{s:I, s:I}", "rows", (json_int_t)set->rows->count, "tokens", (json_int_t)set->rows->tokens));
}

bool bisect_read_rows(bisection *state) {
    const snug_bisect_options *options = state->options;
    eval_set set = {&state->memory, .model = &state->reference, .of_text = !options->decisions.path};
    if (!arithmetic_parse(state->context, &(snug_arithmetic_options){.activations = options->activations}, &set.how))
        return false;
    set.from = set.of_text ? first_scored_position(&options->rows) : 0;
    set.how.memory = state->context->memory / 3; /* two models may be open beside a gate's own */
    state->choosing = state->held_out = set;
    return (set.of_text ? read_text(state) : read_decisions(state)) &&
           check_rows(state, &state->choosing, "rows.choosing") &&
           check_rows(state, &state->held_out, "rows.held_out") &&
           eval_set_check_rule(&state->choosing, &state->target);
}

bool bisect_run_reference(bisection *state, eval_set *set) {
    if (!set->of_text)
        return eval_set_find_answers(set, NULL);
    /* Held-out rows are scored once, and need not be kept. */
    set->reference = set == &state->held_out
                         ? side_from_model(state->context, set->model, set->rows, &set->how)
                         : side_remember_some(state->context, set->model, set->rows, NULL, set->rows->count, &set->how);
    return set->reference;
}

void bisect_free_rows(bisection *state) {
    side_close(state->choosing.reference);
    side_close(state->held_out.reference);
    panel_free(&state->choosing_rows);
    panel_free(&state->held_out_rows);
    tokenizer_close(state->words);
}
