/* Ops that scale a row by a sum over it: the norms and softmax. */
#include "graph/ops/ops.h"

#include <math.h>

bool rms_norm_forward(const op_call *call) {
    const view *out = &call->out;
    for (int64_t row = 0; row < view_rows(out); row++) {
        const float *x = view_row_like(&call->in[0], out, row);
        float mean_square = call->kernels->dot(x, x, out->ne[0]) / (float)out->ne[0];
        /* An overflow must show as NaN, not pass as a row of zeros. */
        float scale = isinf(mean_square) ? NAN : 1 / sqrtf(mean_square + op_parameter(call, 0));
        call->kernels->scale(view_row_like(out, out, row), x, scale, 0, out->ne[0]);
    }
    return true;
}

static const float *centred(const row_kernels *kernels, const float *values, int64_t count, float *room) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    kernels->scale(room, values, 1, (float)(-sum / (double)count), count);
    return room;
}

/* y = x / r, where r² = x·x / n + epsilon, so dx = g / r - x (g·x) / (n r³). NORM centres x first; L2_NORM has n = 1,
 * and epsilon is a floor on r. */
bool norm_reverse(const op_call *call) {
    const view *out = &call->out;
    const row_kernels *kernels = call->kernels;
    int64_t count = out->ne[0];
    bool is_length = call->tensor->op == GGML_OP_L2_NORM;
    float epsilon = op_parameter(call, 0), n = is_length ? 1 : (float)count;
    float *room = scratch_floats(call->context, &call->space->general, 2 * count);
    for (int64_t row = 0; room && row < view_rows(out); row++) {
        const float *x = view_row_like(&call->in[0], out, row), *from = view_row_like(&call->out_gradient, out, row);
        float *to = view_row_like(&call->in_gradient[0], out, row);
        if (call->tensor->op == GGML_OP_NORM) {
            x = centred(kernels, x, count, room);
            from = centred(kernels, from, count, room + count);
        }
        float square = kernels->dot(x, x, count) / n;
        float r = is_length ? fmaxf(sqrtf(square), epsilon) : sqrtf(square + epsilon);
        kernels->add_scaled(to, from, 1 / r, count);
        if (!is_length || r > epsilon)
            kernels->add_scaled(to, x, -kernels->dot(from, x, count) / n / r / r / r, count);
    }
    return room;
}

bool softmax_reverse(const op_call *call) {
    const view *out = &call->out;
    float *room = scratch_floats(call->context, &call->space->general, out->ne[0]);
    for (int64_t row = 0; room && row < view_rows(out); row++) {
        memcpy(room, view_row_like(&call->out_gradient, out, row), out->ne[0] * sizeof *room);
        call->kernels->softmax_reverse(room, view_row_like(out, out, row), op_parameter(call, 0), out->ne[0]);
        call->kernels->add_scaled(view_row_like(&call->in_gradient[0], out, row), room, 1, out->ne[0]);
    }
    return room;
}
