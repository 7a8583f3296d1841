/* A model's answers to decision rows. */
#include "gate/decisions/decision.h"

#include <math.h>
#include <string.h>

enum { BATCH_TOKENS = 8192, POSITIONS_AT_ONCE = 32 };

static int64_t inputs_of(const decision *row) {
    return row->scoring == BY_LIKELIHOOD ? row->option_count : 1;
}

/* An option's last token is predicted, and never read. */
static token_row with_option(pool *memory, token_row prompt, token_row option) {
    int64_t length = prompt.length + option.length - 1;
    int32_t *tokens = POOL_ARRAY(memory, int32_t, length);
    if (tokens) {
        memcpy(tokens, prompt.tokens, prompt.length * sizeof *tokens);
        memcpy(tokens + prompt.length, option.tokens, (option.length - 1) * sizeof *tokens);
    }
    return (token_row){tokens, length};
}

bool decisions_as_panel(pool *memory, decision_list list, panel *out) {
    size_t count = 0;
    for (size_t i = 0; i < list.count; i++)
        count += inputs_of(&list.rows[i]);
    *out = (panel){.rows = POOL_ARRAY(memory, token_row, count), .labels = POOL_ARRAY(memory, row_label, count)};
    for (const decision *row = list.rows; row < list.rows + list.count && !memory->failed; row++) {
        for (int64_t i = 0; i < inputs_of(row); i++, out->count++) {
            out->labels[out->count] = row->label;
            out->rows[out->count] =
                row->scoring == BY_LIKELIHOOD ? with_option(memory, row->prompt, row->options[i]) : row->prompt;
            out->tokens += out->rows[out->count].length;
        }
    }
    return !memory->failed;
}

typedef struct {
    snug_context *context;
    side *model;
    const pointer_head *head;
    float *logits; /* [POSITIONS_AT_ONCE × vocabulary] */
    position_span span;
    position_tile tile;
} reading;

static bool seek(reading *state, size_t input, int64_t first, int64_t count) {
    state->span = (position_span){input, first, count};
    state->tile = (position_tile){&state->span, 1, count};
    return !state->model->seek || state->model->seek(state->model, &state->tile);
}

static bool score_labels(reading *state, const decision *row, size_t input, double *scored) {
    bool ok = seek(state, input, row->prompt.length - 1, 1);
    for (int64_t i = 0; ok && i < row->option_count; i++) {
        ok = state->model->logits(state->model, &state->tile, row->options[i].tokens[0], 1, state->logits);
        scored[i] = state->logits[0];
    }
    return ok;
}

static double log_probability(const float *logits, int64_t vocabulary, int32_t token) {
    float top = -INFINITY;
    for (int64_t i = 0; i < vocabulary; i++)
        top = MAX(top, logits[i]);
    double mass = 0;
    for (int64_t i = 0; i < vocabulary; i++)
        mass += expf(logits[i] - top);
    return logits[token] - (top + log(mass));
}

static bool score_likelihoods(reading *state, const decision *row, size_t input, double *scored) {
    int64_t vocabulary = state->model->vocabulary;
    for (int64_t option = 0; option < row->option_count; option++) {
        token_row tokens = row->options[option];
        for (int64_t at = 0; at < tokens.length; at += POSITIONS_AT_ONCE) {
            int64_t count = MIN(POSITIONS_AT_ONCE, tokens.length - at);
            if (!seek(state, input + option, row->prompt.length - 1 + at, count) ||
                !state->model->logits(state->model, &state->tile, 0, vocabulary, state->logits))
                return false;
            for (int64_t i = 0; i < count; i++)
                scored[option] += log_probability(state->logits + i * vocabulary, vocabulary, tokens.tokens[at + i]);
        }
    }
    return true;
}

/* In one sweep over the marked stretch, since libllama starts afresh after any jump. */
static bool score_pointer(reading *state, const decision *row, size_t input, double *scored) {
    int64_t width = state->model->width, first = row->prompt.length, end = 0;
    if (!state->head)
        return fail(state->context, "row '%s' has `marks`, which need --pointer-head", row->label.id);
    if (state->head->width != width)
        return fail(state->context, "the pointer head reads %lld values, and the hidden states of %s have %lld",
                    (long long)state->head->width, state->model->name, (long long)width);
    for (int64_t i = 0; i <= row->option_count; i++) {
        first = MIN(first, row->marks[i]);
        end = MAX(end, row->marks[i] + 1);
    }
    pool memory = {.context = state->context};
    float *marked = POOL_ARRAY(&memory, float, (row->option_count + 1) * width);
    bool ok = marked;
    for (int64_t tile = side_tile_positions(state->model); ok && first < end; first += tile) {
        ok = seek(state, input, first, MIN(tile, end - first));
        for (int64_t i = 0; ok && i <= row->option_count; i++)
            if (row->marks[i] >= first && row->marks[i] < first + tile)
                memcpy(marked + i * width, state->model->hidden + (row->marks[i] - first) * width,
                       width * sizeof(float));
    }
    if (ok)
        pointer_head_logits(state->head, marked, row->option_count, scored);
    pool_free(&memory);
    return ok;
}

static void softmax(double *values, int64_t count) {
    double top = -INFINITY, mass = 0;
    for (int64_t i = 0; i < count; i++)
        top = MAX(top, values[i]);
    for (int64_t i = 0; i < count; i++)
        mass += values[i] = exp(values[i] - top);
    for (int64_t i = 0; i < count; i++)
        values[i] /= mass;
}

static bool answer_row(pool *memory, reading *state, const decision *row, size_t input, answer *out) {
    static bool (*const SCORERS[])(reading *, const decision *, size_t, double *) = {
        [BY_LABELS] = score_labels, [BY_LIKELIHOOD] = score_likelihoods, [BY_POINTER] = score_pointer};
    double *probs = POOL_ARRAY(memory, double, row->option_count);
    if (!probs || !SCORERS[row->scoring](state, row, input, probs))
        return false;
    softmax(probs, row->option_count);
    *out = (answer){probs, .count = row->option_count};
    return context_running(state->context);
}

/* Loads the inputs of whole decisions from `first` on, and says where they end. */
static bool load_batch(side *model, decision_list list, size_t first, size_t input, size_t *indices, size_t *end) {
    size_t count = 0;
    int64_t tokens = 0;
    for (*end = first; *end < list.count && tokens < BATCH_TOKENS; ++*end) {
        for (int64_t i = 0; i < inputs_of(&list.rows[*end]); i++, count++) {
            indices[count] = input + count;
            tokens += model->rows->rows[input + count].length;
        }
    }
    return !model->load || model->load(model, indices, count);
}

answer *decisions_answer(pool *memory, decision_list list, side *model, const pointer_head *head, const char *phase) {
    pool scratch = {.context = memory->context};
    reading state = {memory->context, model, head,
                     .logits = POOL_ARRAY(&scratch, float, model->vocabulary *POSITIONS_AT_ONCE)};
    size_t *indices = POOL_ARRAY(&scratch, size_t, model->rows->count);
    answer *answers = POOL_ARRAY(memory, answer, list.count);
    bool ok = answers && !scratch.failed;
    for (size_t row = 0, input = 0, end = 0; ok && row < list.count; input += inputs_of(&list.rows[row++])) {
        if (row == end)
            ok = (!phase || context_progress(state.context, phase, (double)row / (double)list.count)) &&
                 load_batch(model, list, row, input, indices, &end);
        ok = ok && answer_row(memory, &state, &list.rows[row], input, &answers[row]);
    }
    pool_free(&scratch);
    return ok ? answers : NULL;
}
