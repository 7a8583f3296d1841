/* Functions of one value, and the gated units made from them. */
#include "graph/ops/ops.h"

#include <math.h>

typedef struct {
    float value, slope;
} tangent;

/* x · sigmoid(sharpness · x) */
static tangent swish(float x, float sharpness) {
    float gate = sigmoid(sharpness * x);
    return (tangent){x * gate, gate * (1 + sharpness * x * (1 - gate))};
}

static tangent gelu_by_tanh(float x) {
    const float root = GELU_ROOT, cubic = GELU_CUBIC;
    float t = tanhf(root * x * (1 + cubic * x * x));
    return (tangent){x * (1 + t) / 2, (1 + t + x * (1 - t * t) * root * (1 + 3 * cubic * x * x)) / 2};
}

static tangent gelu_by_erf(float x) {
    float below = (1 + erff(x * (float)M_SQRT1_2)) / 2;
    return (tangent){x * below, below + x * 0.3989422804F * expf(-x * x / 2)};
}

/* NaN for a function that has no rule. */
static tangent unary_at(enum ggml_unary_op function, float x) {
    switch (function) {
    case GGML_UNARY_OP_NEG:
        return (tangent){-x, -1};
    case GGML_UNARY_OP_RELU:
        return (tangent){fmaxf(x, 0), x > 0};
    case GGML_UNARY_OP_EXP:
        return (tangent){expf(x), expf(x)};
    case GGML_UNARY_OP_TANH:
        return (tangent){tanhf(x), 1 - tanhf(x) * tanhf(x)};
    case GGML_UNARY_OP_SIGMOID:
        return (tangent){sigmoid(x), sigmoid(x) * sigmoid(-x)};
    case GGML_UNARY_OP_SOFTPLUS:
        return (tangent){softplus(x), sigmoid(x)};
    case GGML_UNARY_OP_SILU:
        return swish(x, 1);
    case GGML_UNARY_OP_GELU_QUICK:
        return swish(x, GELU_QUICK_SHARPNESS);
    case GGML_UNARY_OP_GELU:
        return gelu_by_tanh(x);
    case GGML_UNARY_OP_GELU_ERF:
        return gelu_by_erf(x);
    default:
        return (tangent){NAN, NAN};
    }
}

bool pointwise_has_slope(const struct ggml_tensor *tensor) {
    return tensor->op != GGML_OP_UNARY || ggml_get_unary_op(tensor) == GGML_UNARY_OP_XIELU ||
           !isnan(unary_at(ggml_get_unary_op(tensor), 1).slope);
}

/* p x² + b x above zero, and n (exp(min(x, e)) - 1 - x) + b x below it. */
static float xielu_slope(const op_call *call, float x) {
    float negative = op_parameter(call, 1), positive = op_parameter(call, 2), linear = op_parameter(call, 3);
    return linear + (x > 0 ? 2 * positive * x : negative * ((x < op_parameter(call, 4) ? expf(x) : 0) - 1));
}

static float pointwise_slope(const op_call *call, float x) {
    switch (call->tensor->op) {
    case GGML_OP_SQR:
        return 2 * x;
    case GGML_OP_SQRT:
        return x > 0 ? 0.5F / sqrtf(x) : 0;
    case GGML_OP_LOG:
        return 1 / x;
    case GGML_OP_CLAMP:
        return x > op_parameter(call, 0) && x < op_parameter(call, 1);
    default:
        return call->tensor->op_params[0] == GGML_UNARY_OP_XIELU ? xielu_slope(call, x)
                                                                 : unary_at(call->tensor->op_params[0], x).slope;
    }
}

bool pointwise_reverse(const op_call *call) {
    const view *out = &call->out;
    for (int64_t row = 0; row < view_rows(out); row++) {
        const float *x = view_row_like(&call->in[0], out, row), *from = view_row_like(&call->out_gradient, out, row);
        float *to = view_row_like(&call->in_gradient[0], out, row);
        for (int64_t i = 0; i < out->ne[0]; i++)
            to[i] += pointwise_slope(call, x[i]) * from[i];
    }
    return true;
}

typedef struct {
    float *gate, *up;
} glu_row;

/* The gate and the linear part are two tensors, or the halves of one. Rows that `pair` lacks go to `spare`. */
static glu_row split_row(const op_call *call, const view *pair, int64_t row, float *spare) {
    const view *out = &call->out;
    float *first = pair[0].data ? view_row_like(&pair[0], out, row) : spare;
    if (call->in[1].data)
        return (glu_row){first, pair[1].data ? view_row_like(&pair[1], out, row) : spare};
    bool swapped = call->tensor->op_params[1];
    return (glu_row){first + (swapped ? out->ne[0] : 0), first + (swapped ? 0 : out->ne[0])};
}

bool glu_forward(const op_call *call) {
    const view *out = &call->out;
    if (ggml_get_glu_op(call->tensor) != GGML_GLU_OP_SWIGLU || out->type != GGML_TYPE_F32)
        return forward_by_ggml(call);
    for (int64_t row = 0; row < view_rows(out); row++) {
        glu_row in = split_row(call, call->in, row, NULL);
        call->kernels->swiglu(view_row_like(out, out, row), in.gate, in.up, out->ne[0]);
    }
    return true;
}

enum ggml_unary_op glu_gate(const struct ggml_tensor *tensor) {
    static const enum ggml_unary_op gates[GGML_GLU_OP_COUNT] = {
        [GGML_GLU_OP_SWIGLU] = GGML_UNARY_OP_SILU,
        [GGML_GLU_OP_REGLU] = GGML_UNARY_OP_RELU,
        [GGML_GLU_OP_GEGLU] = GGML_UNARY_OP_GELU,
        [GGML_GLU_OP_GEGLU_ERF] = GGML_UNARY_OP_GELU_ERF,
        [GGML_GLU_OP_GEGLU_QUICK] = GGML_UNARY_OP_GELU_QUICK,
    };
    return gates[ggml_get_glu_op(tensor)];
}

static void glu_tangents(const op_call *call, float x, float y, tangent *gate, tangent *up) {
    if (call->tensor->op_params[0] != GGML_GLU_OP_SWIGLU_OAI) {
        *gate = unary_at(glu_gate(call->tensor), x);
        *up = (tangent){y, 1};
        return;
    }
    float limit = op_parameter(call, 3);
    *gate = swish(fminf(x, limit), op_parameter(call, 2));
    gate->slope *= x < limit;
    *up = (tangent){fminf(fmaxf(y, -limit), limit) + 1, fabsf(y) < limit};
}

bool glu_reverse(const op_call *call) {
    const view *out = &call->out;
    float *spare = scratch_floats(call->context, &call->space->general, 2 * out->ne[0]);
    for (int64_t row = 0; spare && row < view_rows(out); row++) {
        glu_row in = split_row(call, call->in, row, spare), to = split_row(call, call->in_gradient, row, spare);
        const float *from = view_row_like(&call->out_gradient, out, row);
        if (ggml_get_glu_op(call->tensor) == GGML_GLU_OP_SWIGLU) {
            call->kernels->swiglu_reverse(to.gate, to.up, from, in.gate, in.up, out->ne[0]);
            continue;
        }
        for (int64_t i = 0; i < out->ne[0]; i++) {
            tangent gate, up;
            glu_tangents(call, in.gate[i], in.up[i], &gate, &up);
            to.gate[i] += from[i] * gate.slope * up.value;
            to.up[i] += from[i] * gate.value * up.slope;
        }
    }
    return spare;
}
