/* Reverse rules for recurrences over one sequence. The rows of a head's state evolve independently, so each is run
 * forwards again, kept for all tokens, and then walked back. Neither the first state nor the last has a gradient. */
#include "graph/ops/ops.h"

#include <math.h>

bool convolution_reverse(const op_call *call) {
    const view *out = &call->out_gradient, *taps = &call->in[1];
    for (int64_t channel = 0; channel < out->ne[0]; channel++) {
        float *to = view_row(&call->in_gradient[0], channel, 0, 0);
        for (int64_t token = 0; token < out->ne[1]; token++)
            call->kernels->add_scaled(to + token, view_row(taps, channel, 0, 0), view_row(out, token, 0, 0)[channel],
                                      taps->ne[0]);
    }
    return true;
}

/* Room for the state before and after each token, the decays, the state's gradient, and two spare rows. */
typedef struct {
    float *states, *decays, *gradient, *work, *discarded;
    int64_t size, tokens;
} history;

static bool history_reserve(const op_call *call, int64_t size, int64_t tokens, int64_t widest, history *past) {
    float *room = scratch_floats(call->context, &call->space->general, (2 * tokens + 3) * size + widest);
    if (!room)
        return false;
    float *rest = room + (2 * tokens + 1) * size;
    *past = (history){room, room + (tokens + 1) * size, rest, rest + size, rest + 2 * size, size, tokens};
    return true;
}

static float *gradient_row(const op_call *call, int input, int64_t i1, int64_t i2, const history *past) {
    return call->in_gradient[input].data ? view_row(&call->in_gradient[input], i1, i2, 0) : past->discarded;
}

/* s ← s · exp(step A) + step · x B, and y = s·C, where step = softplus(its input). */
static void scan_row_reverse(const op_call *call, const history *past, int64_t head, int64_t feature) {
    const row_kernels *kernels = call->kernels;
    const view *in = call->in;
    int64_t n = past->size, heads = in[SCAN_X].ne[1], width = in[SCAN_X].ne[0];
    int64_t group = head / (heads / in[SCAN_B].ne[1]);
    memcpy(past->states, view_row(&in[SCAN_STATE], feature, head, view_index(&in[SCAN_SLOT], 0, 0, 0)),
           n * sizeof(float));
    for (int64_t t = 0; t < past->tokens; t++) {
        float *state = past->states + (t + 1) * n, step = softplus(view_row(&in[SCAN_STEP], t, 0, 0)[head]);
        kernels->multiply(state, state - n, past->decays + t * n, n);
        kernels->add_scaled(state, view_row(&in[SCAN_B], group, t, 0),
                            step * view_row(&in[SCAN_X], head, t, 0)[feature], n);
    }
    memset(past->gradient, 0, n * sizeof(float));
    for (int64_t t = past->tokens - 1; t >= 0; t--) {
        const float *state = past->states + (t + 1) * n, *rates = view_row(&in[SCAN_A], head, 0, 0);
        float from = ((const float *)call->out_gradient.data)[(t * heads + head) * width + feature];
        float raw_step = view_row(&in[SCAN_STEP], t, 0, 0)[head], step = softplus(raw_step);
        float x = view_row(&in[SCAN_X], head, t, 0)[feature];
        kernels->add_scaled(past->gradient, view_row(&in[SCAN_C], group, t, 0), from, n);
        kernels->add_scaled(gradient_row(call, SCAN_C, group, t, past), state, from, n);
        kernels->add_scaled(gradient_row(call, SCAN_B, group, t, past), past->gradient, step * x, n);
        float through_b = kernels->dot(past->gradient, view_row(&in[SCAN_B], group, t, 0), n);
        gradient_row(call, SCAN_X, head, t, past)[feature] += step * through_b;
        kernels->multiply(past->gradient, past->gradient, past->decays + t * n, n);
        if (in[SCAN_A].ne[0] == 1)
            kernels->scale(past->work, state - n, *rates, 0, n);
        else
            kernels->multiply(past->work, state - n, rates, n);
        float through_decay = kernels->dot(past->gradient, past->work, n);
        gradient_row(call, SCAN_STEP, t, 0, past)[head] += (x * through_b + through_decay) * sigmoid(raw_step);
    }
}

/* exp(scale · rate), from one rate for the whole row or one for each element. */
static void fill_decays(float *decays, int64_t size, const float *rates, int64_t rate_count, float scale) {
    for (int64_t i = 0; i < size; i++)
        decays[i] = i < rate_count ? expf(scale * rates[i]) : decays[0];
}

bool state_space_reverse(const op_call *call) {
    const view *x = &call->in[SCAN_X], *rates = &call->in[SCAN_A];
    history past;
    int64_t size = call->in[SCAN_STATE].ne[0];
    if (!history_reserve(call, size, x->ne[2], size + x->ne[0] + x->ne[1], &past))
        return false;
    for (int64_t head = 0; head < x->ne[1]; head++) {
        for (int64_t t = 0; t < past.tokens; t++)
            fill_decays(past.decays + t * size, size, view_row(rates, head, 0, 0), rates->ne[0],
                        softplus(view_row(&call->in[SCAN_STEP], t, 0, 0)[head]));
        for (int64_t feature = 0; feature < x->ne[0]; feature++)
            scan_row_reverse(call, &past, head, feature);
    }
    return true;
}

/* Leaves the decayed state before token `t` in `work`, and gives how far its recall of the key is from the value. */
static float delta_surprise(const op_call *call, const history *past, int64_t head, int64_t feature, int64_t t) {
    call->kernels->multiply(past->work, past->states + t * past->size, past->decays + t * past->size, past->size);
    return view_row(&call->in[DELTA_VALUE], head, t, 0)[feature] -
           call->kernels->dot(past->work, view_row(&call->in[DELTA_KEY], head, t, 0), past->size);
}

/* s ← s · exp(gate); s ← s + rate (v - s·k) k; y = s·q / √size (Yang, Kautz and Hatamizadeh, 2024). */
static void delta_row_reverse(const op_call *call, const history *past, int64_t head, int64_t feature) {
    const row_kernels *kernels = call->kernels;
    const view *in = call->in;
    int64_t n = past->size, heads = in[DELTA_VALUE].ne[1];
    memcpy(past->states, (const float *)in[DELTA_STATE].data + (head * n + feature) * n, n * sizeof(float));
    for (int64_t t = 0; t < past->tokens; t++) {
        float *state = past->states + (t + 1) * n;
        float change = *view_row(&in[DELTA_RATE], head, t, 0) * delta_surprise(call, past, head, feature, t);
        memcpy(state, past->work, n * sizeof *state);
        kernels->add_scaled(state, view_row(&in[DELTA_KEY], head, t, 0), change, n);
    }
    memset(past->gradient, 0, n * sizeof(float));
    for (int64_t t = past->tokens - 1; t >= 0; t--) {
        const float *key = view_row(&in[DELTA_KEY], head, t, 0);
        float from = ((const float *)call->out_gradient.data)[(t * heads + head) * n + feature] / sqrtf((float)n);
        float rate = *view_row(&in[DELTA_RATE], head, t, 0), surprise = delta_surprise(call, past, head, feature, t);
        kernels->add_scaled(past->gradient, view_row(&in[DELTA_QUERY], head, t, 0), from, n);
        kernels->add_scaled(gradient_row(call, DELTA_QUERY, head, t, past), past->states + (t + 1) * n, from, n);
        float through_change = kernels->dot(past->gradient, key, n);
        float *key_gradient = gradient_row(call, DELTA_KEY, head, t, past);
        kernels->add_scaled(key_gradient, past->gradient, rate * surprise, n);
        kernels->add_scaled(key_gradient, past->work, -rate * through_change, n);
        gradient_row(call, DELTA_VALUE, head, t, past)[feature] += rate * through_change;
        *gradient_row(call, DELTA_RATE, head, t, past) += surprise * through_change;
        kernels->add_scaled(past->gradient, key, -rate * through_change, n);
        if (in[DELTA_GATE].ne[0] == 1)
            *gradient_row(call, DELTA_GATE, head, t, past) += kernels->dot(past->gradient, past->work, n);
        else
            kernels->add_product(gradient_row(call, DELTA_GATE, head, t, past), past->gradient, past->work, 1, n);
        kernels->multiply(past->gradient, past->gradient, past->decays + t * n, n);
    }
}

bool delta_net_reverse(const op_call *call) {
    const view *value = &call->in[DELTA_VALUE], *gate = &call->in[DELTA_GATE];
    history past;
    int64_t size = value->ne[0];
    if (!history_reserve(call, size, value->ne[2], size, &past))
        return false;
    for (int64_t head = 0; head < value->ne[1]; head++) {
        for (int64_t t = 0; t < past.tokens; t++)
            fill_decays(past.decays + t * size, size, view_row(gate, head, t, 0), gate->ne[0], 1);
        for (int64_t feature = 0; feature < size; feature++)
            delta_row_reverse(call, &past, head, feature);
    }
    return true;
}
