/* Rotary positions. ggml rotates a probe of (1, 0) pairs, which gives the cosines and sines of every variant of the op;
 * blocks with equal parameters then share that table. ROPE_BACK turns by the same angles, the other way. */
#include "graph/ops/ops.h"

rope_pairing rope_pairing_of(const op_call *call) {
    int64_t pairs = call->tensor->op_params[1] / 2;
    return call->tensor->op_params[2] == GGML_ROPE_TYPE_NORMAL ? (rope_pairing){pairs, 2, 1}
                                                               : (rope_pairing){pairs, 1, pairs};
}

const float *rope_rotations(const op_call *call) {
    workspace *space = call->space;
    const int32_t *parameters = call->tensor->op_params;
    if (space->rope_key.positions == call->in[1].data && space->rope_key.factors == call->in[2].data &&
        memcmp(space->rope_key.parameters, parameters, sizeof space->rope_key.parameters) == 0)
        return space->rope.values;
    rope_pairing pair = rope_pairing_of(call);
    int64_t width = 2 * pair.pairs, tokens = call->out.ne[2];
    float *table = scratch_floats(call->context, &space->rope, width * tokens);
    if (!table)
        return NULL;
    for (int64_t token = 0; token < tokens; token++) {
        for (int64_t i = 0; i < pair.pairs; i++) {
            table[token * width + i * pair.step] = 1;
            table[token * width + i * pair.step + pair.partner] = 0;
        }
    }
    struct ggml_tensor turning_forwards = *call->tensor;
    turning_forwards.op = GGML_OP_ROPE;
    op_call probe = *call;
    probe.tensor = &turning_forwards;
    size_t row = width * sizeof *table;
    probe.out = (view){(char *)table, {width, 1, tokens, 1}, {sizeof *table, row, row, row * tokens}, GGML_TYPE_F32};
    probe.in[0] = probe.out;
    if (!forward_by_ggml(&probe))
        return NULL;
    space->rope_key.positions = call->in[1].data;
    space->rope_key.factors = call->in[2].data;
    memcpy(space->rope_key.parameters, parameters, sizeof space->rope_key.parameters);
    return table;
}

static inline void rotate_row(float *to, const float *from, const float *table, rope_pairing pair, float direction) {
#pragma omp simd
    for (int64_t i = 0; i < pair.pairs; i++) {
        int64_t first = i * pair.step, second = first + pair.partner;
        float cosine = table[first], sine = direction * table[second], x = from[first], y = from[second];
        to[first] += x * cosine - y * sine;
        to[second] += x * sine + y * cosine;
    }
}

/* Forwards, `to` becomes the rotation of `from`. Backwards, it gains the opposite rotation. */
static bool rotate(const op_call *call, const view *to, const view *from, bool forwards) {
    float direction = forwards == (call->tensor->op == GGML_OP_ROPE) ? 1 : -1;
    const float *table = rope_rotations(call);
    rope_pairing pair = rope_pairing_of(call);
    int64_t width = 2 * pair.pairs;
    for (int64_t row = 0; table && row < view_rows(to); row++) {
        float *out = view_row_like(to, to, row);
        const float *in = view_row_like(from, to, row), *angles = table + row / to->ne[1] % to->ne[2] * width;
        if (forwards)
            memset(out, 0, to->ne[0] * sizeof *out);
        /* With the step a constant, the loop vectorises. */
        if (pair.step == 1)
            rotate_row(out, in, angles, (rope_pairing){pair.pairs, 1, pair.pairs}, direction);
        else
            rotate_row(out, in, angles, (rope_pairing){pair.pairs, 2, 1}, direction);
        call->kernels->add_scaled(out + width, in + width, 1, to->ne[0] - width);
    }
    return table;
}

bool rope_forward(const op_call *call) {
    return call->out.type == GGML_TYPE_F32 ? rotate(call, &call->out, &call->in[0], true) : forward_by_ggml(call);
}

bool rope_reverse(const op_call *call) {
    return rotate(call, &call->in_gradient[0], &call->out_gradient, false);
}
