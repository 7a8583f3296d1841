/* Attention, a tile of queries at a time, against the keys that the mask may show them. ggml's fused attention has no
 * reverse and takes only 11 bits. Heads that share keys are taken as one head with more queries. */
#include "graph/ops/attention.h"

#include "base/size.h"
#include "graph/emit/steps.h"

enum { QUERY_STEP = 8, MOST_QUERIES = 256, KEY_STEP = 32 };
static const float HIDDEN = -1e30F;

typedef struct {
    const emit_call *call;
    attention_settings settings;
    int64_t first_query, query_count, first_key, key_count;
    term *queries, *keys, *values;
    term *capped; /* the tanh of each score, if there is a cap */
    term *probabilities;
} tile;

static term *own_queries(const tile *self, term *whole) {
    return term_part(self->call->card, whole, 1, self->first_query, self->query_count);
}

static term *grouped(const tile *self, term *by_head) {
    int64_t groups = self->call->in[ATTENTION_KEY]->ne[2];
    return term_shaped(self->call->card, by_head, by_head->ne[0], by_head->ne[1] * by_head->ne[2] / groups, groups,
                       by_head->ne[3]);
}

/* Values are stored transposed. */
static term *own_keys(const tile *self, term *whole, int slot) {
    return term_part(self->call->card, whole, slot == ATTENTION_KEY, self->first_key, self->key_count);
}

static term *positions(struct ggml_context *all, int64_t first, int64_t count) {
    return ggml_arange(all, (float)first, (float)(first + count), 1);
}

static term *mask_by_rule(const tile *self) {
    struct ggml_context *all = self->call->all;
    mask_rule rule = self->settings.mask;
    float window = (float)rule.window;
    term *keys =
        ggml_repeat_4d(all, positions(all, self->first_key, self->key_count), self->key_count, self->query_count, 1, 1);
    term *queries = ggml_reshape_2d(all, positions(all, self->first_query, self->query_count), 1, self->query_count);
    term *distances = ggml_sub(all, keys, queries), *hidden = ggml_step(all, ggml_scale_bias(all, distances, 1, -0.5F));
    if (rule.window) {
        term *firsts =
            rule.is_chunked
                ? ggml_scale(all, ggml_floor(all, ggml_scale_bias(all, queries, 1 / window, 0.5F / window)), window)
                : ggml_scale_bias(all, queries, 1, 1 - window);
        hidden = ggml_add(all, hidden, ggml_step(all, ggml_scale_bias(all, ggml_sub(all, keys, firsts), -1, -0.5F)));
    }
    term *mask = ggml_scale(all, hidden, HIDDEN);
    return rule.has_distances ? ggml_add(all, mask, distances) : mask;
}

static void choose_tile(emit_call *call, tile *self) {
    const term *query = call->in[ATTENTION_QUERY];
    int64_t queries = query->ne[1], end_key = call->in[ATTENTION_KEY]->ne[1];
    int64_t fitting = device_working_floats(call->card) / 2 / (queries * query->ne[2] * query->ne[3]);
    int64_t step = MIN(MAX(fitting / QUERY_STEP, 1) * QUERY_STEP, MOST_QUERIES);
    call->pieces = divide_up(queries, step);
    int64_t end = queries - call->piece * step;
    self->first_query = MAX(end - step, 0);
    self->query_count = end - self->first_query;
    if (!call->in[ATTENTION_MASK]) {
        self->first_key = mask_first_key(self->settings.mask, self->first_query) / KEY_STEP * KEY_STEP;
        end_key = MIN(end_key, round_up(end, KEY_STEP));
    }
    self->key_count = end_key - self->first_key;
}

static tile weigh_keys(emit_call *call) {
    struct ggml_context *all = call->all;
    tile self = {.call = call};
    memcpy(&self.settings, call->host->tensor->op_params, sizeof self.settings);
    choose_tile(call, &self);
    self.queries = grouped(&self, own_queries(&self, call->in[ATTENTION_QUERY]));
    self.keys = own_keys(&self, call->in[ATTENTION_KEY], ATTENTION_KEY);
    self.values = own_keys(&self, call->in[ATTENTION_VALUE], ATTENTION_VALUE);
    term *scores = emit_multiply(call, self.keys, self.queries), *table = call->in[ATTENTION_MASK];
    if (self.settings.cap != 0)
        scores = self.capped = ggml_tanh(all, ggml_scale(all, scores, self.settings.scale));
    term *by_head = ggml_soft_max_ext(
        all, term_shaped(call->card, scores, self.key_count, self.query_count, call->out->ne[2], call->out->ne[3]),
        table ? term_plain(call->card, own_queries(&self, table)) : mask_by_rule(&self),
        self.capped ? self.settings.cap : self.settings.scale, self.settings.max_bias);
    ggml_soft_max_add_sinks(by_head, call->in[ATTENTION_SINKS]);
    self.probabilities = grouped(&self, by_head);
    return self;
}

bool emit_attention(emit_call *call) {
    tile self = weigh_keys(call);
    term_store(call->card, emit_multiply(call, self.values, self.probabilities), own_queries(&self, call->out));
    return true;
}

bool emit_attention_reverse(emit_call *call) {
    struct ggml_context *all = call->all;
    device *card = call->card;
    tile self = weigh_keys(call);
    term *from = grouped(&self, own_queries(&self, call->out_gradient));
    term *means = ggml_sum_rows(all, ggml_mul(all, from, grouped(&self, own_queries(&self, call->out))));
    term *to_scores = ggml_mul(all, ggml_sub(all, emit_multiply(call, term_turned(card, self.values), from), means),
                               self.probabilities);
    float scale = self.settings.scale * (self.capped ? self.settings.cap : 1);
    if (self.capped)
        to_scores = ggml_mul(all, to_scores, ggml_scale_bias(all, ggml_sqr(all, self.capped), -1, 1));
    if (call->in_gradient[ATTENTION_QUERY])
        term_add_to(card, ggml_scale(all, emit_multiply(call, term_turned(card, self.keys), to_scores), scale),
                    own_queries(&self, emit_gradient_place(call, ATTENTION_QUERY)));
    if (call->in_gradient[ATTENTION_KEY])
        term_add_to(
            card,
            ggml_scale(all, emit_multiply(call, term_turned(card, self.queries), term_turned(card, to_scores)), scale),
            own_keys(&self, emit_gradient_place(call, ATTENTION_KEY), ATTENTION_KEY));
    if (call->in_gradient[ATTENTION_VALUE])
        term_add_to(card, emit_multiply(call, term_turned(card, self.probabilities), term_turned(card, from)),
                    own_keys(&self, emit_gradient_place(call, ATTENTION_VALUE), ATTENTION_VALUE));
    return true;
}
