/* Recurrences over one row, unrolled into products (Dao and Gu, 2024). Both are S ← exp(g) S + k uᵀ and y = Sᵀ q from a
 * state of zeros, so with D[t, s] = exp(g[s + 1] + … + g[t]) for s ≤ t,
 *
 *     Y = (D ∘ Q Kᵀ) U
 *
 * For a state space u is step · x. For the delta rule, (I + A) U = rate · V, where A = rate · D ∘ K Kᵀ below the
 * diagonal. A term of [s, t, head] is such a matrix with t as its row. */
#include "graph/emit/steps.h"

/* The work grows with the cube of the length. */
enum { LONGEST_ROW = 1024 };

typedef struct {
    const emit_call *call;
    int64_t tokens, heads;
    term *queries, *keys;   /* [size, t, head] */
    term *rows, *columns;   /* t and s, as [s, t] */
    term *up_to, *before;   /* 1 where s ≤ t; where s < t */
    term *decays, *weights; /* D, and D ∘ Q Kᵀ */
} unrolled;

/* a b, for matrices as the formulas have them; then a bᵀ, and aᵀ b. */
static term *times(const unrolled *self, term *a, term *b) {
    return emit_multiply(self->call, term_turned(self->call->card, b), a);
}

static term *times_turned(const unrolled *self, term *a, term *b) {
    return emit_multiply(self->call, b, a);
}

static term *turned_times(const unrolled *self, term *a, term *b) {
    return times(self, term_turned(self->call->card, a), b);
}

/* Between [size, head, t], as ggml has them, and [size, t, head]. */
static term *swapped(const emit_call *call, term *value) {
    return term_plain(call->card, ggml_permute(call->all, value, 0, 2, 1, 3));
}

static term *for_each_head(const unrolled *self, term *value) {
    return ggml_repeat_4d(self->call->all, value, value->ne[0], value->ne[1], self->heads, 1);
}

static term *is_below(struct ggml_context *all, term *a, term *b, float margin) {
    return ggml_step(all, ggml_scale_bias(all, ggml_sub(all, b, a), 1, margin));
}

static term *summed_rows(struct ggml_context *all, term *a, term *b) {
    return ggml_sum_rows(all, ggml_mul(all, a, b));
}

static bool may_unroll(const emit_call *call, const term *values, const term *gates) {
    int64_t tokens = values->ne[2];
    return gates->ne[0] == 1 && values->ne[3] == 1 && tokens <= LONGEST_ROW &&
           tokens * tokens * values->ne[1] <= device_working_floats(call->card);
}

/* `gates` is [1, t, head]. Each exponent is summed by itself, since a difference of running sums would lose bits. */
static unrolled unroll(const emit_call *call, term *queries, term *keys, term *gates) {
    struct ggml_context *all = call->all;
    int64_t tokens = gates->ne[1];
    unrolled self = {call, tokens, gates->ne[2], .queries = queries, .keys = keys};
    self.columns = ggml_repeat_4d(all, ggml_arange(all, 0, (float)tokens, 1), tokens, tokens, 1, 1);
    self.rows = term_turned(call->card, self.columns);
    self.up_to = is_below(all, self.columns, self.rows, 0.5F);
    self.before = is_below(all, self.columns, self.rows, -0.5F);
    term *later_gates = ggml_mul(all, for_each_head(&self, self.before), gates);
    self.decays = ggml_mul(all, ggml_exp(all, times(&self, for_each_head(&self, self.up_to), later_gates)), self.up_to);
    self.weights = ggml_mul(all, times_turned(&self, queries, keys), self.decays);
    return self;
}

typedef struct {
    term *queries, *keys, *updates;
    term *exponents; /* of D */
} unrolled_gradients;

static unrolled_gradients reverse_unrolled(const unrolled *self, term *updates, term *from) {
    struct ggml_context *all = self->call->all;
    term *to_weights = times_turned(self, from, updates), *to_scores = ggml_mul(all, to_weights, self->decays);
    return (unrolled_gradients){times(self, to_scores, self->keys), turned_times(self, to_scores, self->queries),
                                turned_times(self, self->weights, from), ggml_mul(all, to_weights, self->weights)};
}

static term *gate_gradients(const unrolled *self, term *to_exponents) {
    return summed_rows(self->call->all, turned_times(self, for_each_head(self, self->up_to), to_exponents),
                       self->before);
}

/* The outputs come first, and then the last state, which nothing reads. */
static term *outputs_in(const emit_call *call, term *whole, const term *values) {
    term *flat = term_shaped(call->card, whole, ggml_nelements(whole), 1, 1, 1);
    return term_shaped_like(call->card, term_part(call->card, flat, 0, 0, ggml_nelements(values)), values);
}

/* ggml's own kernels take only some sizes. */
static bool goes_as_it_is(emit_call *call) {
    return emit_as_it_is(call) && device_accepts(call->card);
}

/* Each of B's and C's groups serves a run of heads. */
static term *from_groups(const emit_call *call, int slot) {
    term *groups = swapped(call, call->in[slot]);
    const int64_t *ne = groups->ne, heads = call->in[SCAN_X]->ne[1];
    term *runs = ggml_repeat_4d(call->all, term_shaped(call->card, groups, ne[0], ne[1], 1, ne[2]), ne[0], ne[1],
                                heads / ne[2], ne[2]);
    return term_shaped(call->card, runs, ne[0], ne[1], heads, 1);
}

static void add_to_groups(emit_call *call, int slot, term *by_head) {
    const int64_t *ne = by_head->ne, groups = call->in[slot]->ne[1];
    term *runs = term_shaped(call->card, by_head, ne[0], ne[1], ne[2] / groups, groups);
    emit_gradient(call, slot, ggml_permute(call->all, runs, 0, 2, 3, 1));
}

typedef struct {
    unrolled all;
    term *raw_steps, *steps, *rates, *x, *updates;
} scan;

static scan unroll_scan(const emit_call *call) {
    term *raw = term_turned(call->card, call->in[SCAN_STEP]);
    scan self = {.raw_steps = term_shaped(call->card, raw, 1, raw->ne[0], raw->ne[1], 1),
                 .rates = term_shaped(call->card, call->in[SCAN_A], 1, 1, raw->ne[1], 1),
                 .x = swapped(call, call->in[SCAN_X])};
    self.steps = ggml_softplus(call->all, self.raw_steps);
    self.updates = ggml_mul(call->all, self.x, self.steps);
    self.all =
        unroll(call, from_groups(call, SCAN_C), from_groups(call, SCAN_B), ggml_mul(call->all, self.steps, self.rates));
    return self;
}

bool emit_state_space(emit_call *call) {
    if (goes_as_it_is(call))
        return true;
    if (!may_unroll(call, call->in[SCAN_X], call->in[SCAN_A]))
        return false;
    scan self = unroll_scan(call);
    term_store(call->card, swapped(call, times(&self.all, self.all.weights, self.updates)),
               outputs_in(call, call->out, call->in[SCAN_X]));
    return true;
}

bool emit_state_space_reverse(emit_call *call) {
    struct ggml_context *all = call->all;
    if (!may_unroll(call, call->in[SCAN_X], call->in[SCAN_A]))
        return false;
    scan self = unroll_scan(call);
    unrolled_gradients to = reverse_unrolled(&self.all, self.updates,
                                             swapped(call, outputs_in(call, call->out_gradient, call->in[SCAN_X])));
    term *to_steps = ggml_add(all, summed_rows(all, to.updates, self.x),
                              ggml_mul(all, gate_gradients(&self.all, to.exponents), self.rates));
    to_steps = swapped(call, ggml_mul(all, to_steps, ggml_sigmoid(all, self.raw_steps)));
    emit_gradient(call, SCAN_STEP, term_shaped_like(call->card, to_steps, call->in[SCAN_STEP]));
    emit_gradient(call, SCAN_X, swapped(call, ggml_mul(all, to.updates, self.steps)));
    add_to_groups(call, SCAN_B, to.keys);
    add_to_groups(call, SCAN_C, to.queries);
    return true;
}

/* Of I + A, by doubling the blocks on the diagonal that are done: X ← X - X A' X, where A' joins them in pairs. */
static term *inverted(const unrolled *self, term *a) {
    struct ggml_context *all = self->call->all;
    term *done = ggml_sub(all, self->up_to, self->before), *inverse = for_each_head(self, done);
    for (int64_t size = 2; size < 2 * self->tokens; size *= 2) {
        term *block_of_row = ggml_floor(all, ggml_scale(all, self->rows, 1 / (float)size));
        term *block_of_column = ggml_floor(all, ggml_scale(all, self->columns, 1 / (float)size));
        term *within = ggml_mul(all, is_below(all, block_of_row, block_of_column, 0.5F), self->up_to);
        term *joining = ggml_mul(all, a, ggml_sub(all, within, done));
        inverse = ggml_sub(all, inverse, size == 2 ? joining : times(self, times(self, inverse, joining), inverse));
        done = within;
    }
    return inverse;
}

typedef struct {
    unrolled all;
    float scale; /* that the queries have had */
    term *values, *rates, *overlaps, *inverse, *updates;
} delta_net;

static delta_net unroll_delta_net(const emit_call *call) {
    struct ggml_context *all = call->all;
    delta_net self = {.scale = 1 / sqrtf((float)call->in[DELTA_VALUE]->ne[0]),
                      .values = swapped(call, call->in[DELTA_VALUE]),
                      .rates = swapped(call, call->in[DELTA_RATE])};
    term *queries = ggml_scale(all, ggml_repeat(all, swapped(call, call->in[DELTA_QUERY]), self.values), self.scale);
    term *keys = ggml_repeat(all, swapped(call, call->in[DELTA_KEY]), self.values);
    self.all = unroll(call, queries, keys, swapped(call, call->in[DELTA_GATE]));
    self.overlaps = ggml_mul(all, ggml_mul(all, times_turned(&self.all, keys, keys), self.all.decays), self.all.before);
    self.inverse = inverted(&self.all, ggml_mul(all, self.overlaps, self.rates));
    self.updates = times(&self.all, self.inverse, ggml_mul(all, self.values, self.rates));
    return self;
}

bool emit_delta_net(emit_call *call) {
    if (goes_as_it_is(call))
        return true;
    if (!may_unroll(call, call->in[DELTA_VALUE], call->in[DELTA_GATE]))
        return false;
    delta_net self = unroll_delta_net(call);
    term_store(call->card, swapped(call, times(&self.all, self.all.weights, self.updates)),
               outputs_in(call, call->out, call->in[DELTA_VALUE]));
    return true;
}

bool emit_delta_net_reverse(emit_call *call) {
    struct ggml_context *all = call->all;
    if (!may_unroll(call, call->in[DELTA_VALUE], call->in[DELTA_GATE]))
        return false;
    delta_net self = unroll_delta_net(call);
    const unrolled *net = &self.all;
    unrolled_gradients to =
        reverse_unrolled(net, self.updates, swapped(call, outputs_in(call, call->out_gradient, call->in[DELTA_VALUE])));
    term *to_right = turned_times(net, self.inverse, to.updates);
    term *to_a = ggml_scale(all, times_turned(net, to_right, self.updates), -1),
         *to_overlaps = ggml_mul(all, to_a, self.rates);
    term *to_scores = ggml_mul(all, ggml_mul(all, to_overlaps, net->decays), net->before);
    to.keys =
        ggml_add(all, to.keys, times(net, ggml_add(all, to_scores, term_turned(call->card, to_scores)), net->keys));
    to.exponents = ggml_add(all, to.exponents, ggml_mul(all, to_overlaps, self.overlaps));
    emit_gradient(call, DELTA_QUERY, swapped(call, ggml_scale(all, to.queries, self.scale)));
    emit_gradient(call, DELTA_KEY, swapped(call, to.keys));
    emit_gradient(call, DELTA_VALUE, swapped(call, ggml_mul(all, to_right, self.rates)));
    emit_gradient(call, DELTA_GATE, swapped(call, gate_gradients(net, to.exponents)));
    emit_gradient(
        call, DELTA_RATE,
        swapped(call, ggml_add(all, summed_rows(all, to_right, self.values), summed_rows(all, to_a, self.overlaps))));
    return true;
}
