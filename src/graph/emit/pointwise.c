/* Arithmetic, functions of one value, and gated units. */
#include "graph/emit/steps.h"

bool emit_binary_reverse(emit_call *call) {
    struct ggml_context *all = call->all;
    enum ggml_op op = call->host->tensor->op;
    term *from = plain_gradient(call);
    bool is_sum = op == GGML_OP_ADD || op == GGML_OP_SUB;
    term *b = is_sum ? NULL : plain_input(call, 1);
    term *to_a = is_sum ? from : (op == GGML_OP_MUL ? ggml_mul : ggml_div)(all, from, b);
    if (call->in_gradient[1]) {
        term *to_b = is_sum              ? from
                     : op == GGML_OP_MUL ? ggml_mul(all, from, plain_input(call, 0))
                                         : ggml_div(all, ggml_mul(all, to_a, plain_input(call, 0)), b);
        emit_gradient(call, 1, op == GGML_OP_SUB || op == GGML_OP_DIV ? ggml_scale(all, to_b, -1) : to_b);
    }
    emit_gradient(call, 0, to_a);
    return true;
}

bool emit_scale_reverse(emit_call *call) {
    emit_gradient(call, 0, ggml_scale(call->all, plain_gradient(call), op_parameter(call->host, 0)));
    return true;
}

typedef struct {
    term *value, *slope;
} tangent;

/* 1 where scale · x + shift > 0, and else 0. */
static term *is_above(struct ggml_context *all, term *x, float scale, float shift) {
    return ggml_step(all, ggml_scale_bias(all, x, scale, shift));
}

static term *is_between(struct ggml_context *all, term *x, float least, float most) {
    return ggml_mul(all, is_above(all, x, 1, -least), is_above(all, x, -1, most));
}

/* x · sigmoid(z), where `growth` is x dz/dx. */
static tangent gated(struct ggml_context *all, term *x, term *z, term *growth) {
    term *gate = ggml_sigmoid(all, z);
    term *rest = ggml_mul(all, growth, ggml_scale_bias(all, gate, -1, 1));
    return (tangent){ggml_mul(all, x, gate), ggml_mul(all, gate, ggml_scale_bias(all, rest, 1, 1))};
}

static tangent swish(struct ggml_context *all, term *x, float sharpness) {
    term *z = sharpness == 1 ? x : ggml_scale(all, x, sharpness);
    return gated(all, x, z, z);
}

/* (1 + tanh u) / 2 is sigmoid(2 u). */
static tangent gelu_by_tanh(struct ggml_context *all, term *x) {
    const float root = 2 * GELU_ROOT, cubic = root * GELU_CUBIC;
    term *square = ggml_sqr(all, x);
    return gated(all, x, ggml_mul(all, x, ggml_scale_bias(all, square, cubic, root)),
                 ggml_mul(all, x, ggml_scale_bias(all, square, 3 * cubic, root)));
}

/* Only what a gated unit may use has its value. The slope is NULL for a function that has no rule here. */
static tangent unary_at(struct ggml_context *all, enum ggml_unary_op function, term *x) {
    switch (function) {
    case GGML_UNARY_OP_NEG:
        return (tangent){NULL, ggml_fill(all, x, -1)};
    case GGML_UNARY_OP_RELU:
        return (tangent){ggml_relu(all, x), ggml_step(all, x)};
    case GGML_UNARY_OP_EXP:
        return (tangent){NULL, ggml_exp(all, x)};
    case GGML_UNARY_OP_TANH:
        return (tangent){NULL, ggml_scale_bias(all, ggml_sqr(all, ggml_tanh(all, x)), -1, 1)};
    case GGML_UNARY_OP_SIGMOID:
        return (tangent){NULL, ggml_mul(all, ggml_sigmoid(all, x), ggml_sigmoid(all, ggml_scale(all, x, -1)))};
    case GGML_UNARY_OP_SOFTPLUS:
        return (tangent){NULL, ggml_sigmoid(all, x)};
    case GGML_UNARY_OP_SILU:
        return swish(all, x, 1);
    case GGML_UNARY_OP_GELU_QUICK:
        return swish(all, x, GELU_QUICK_SHARPNESS);
    case GGML_UNARY_OP_GELU:
        return gelu_by_tanh(all, x);
    default:
        return (tangent){0};
    }
}

static term *pointwise_slope(const emit_call *call, term *x) {
    struct ggml_context *all = call->all;
    switch (call->host->tensor->op) {
    case GGML_OP_SQR:
        return ggml_scale(all, x, 2);
    case GGML_OP_SQRT:
        return ggml_div(all, ggml_step(all, x), ggml_scale_bias(all, ggml_sqrt(all, x), 2, 0x1p-100F));
    case GGML_OP_LOG:
        return ggml_div(all, ggml_fill(all, x, 1), x);
    case GGML_OP_CLAMP:
        return is_between(all, x, op_parameter(call->host, 0), op_parameter(call->host, 1));
    default:
        return unary_at(all, call->host->tensor->op_params[0], x).slope;
    }
}

bool emit_pointwise_reverse(emit_call *call) {
    term *slope = pointwise_slope(call, plain_input(call, 0));
    if (slope)
        emit_gradient(call, 0, ggml_mul(call->all, plain_gradient(call), slope));
    return slope;
}

/* The gate and the linear part are two tensors, or the halves of one. */
static term *half_of(const emit_call *call, term *whole, int half) {
    int64_t width = call->out->ne[0];
    return term_part(call->card, whole, 0, half == call->host->tensor->op_params[1] ? 0 : width, width);
}

/* ggml's clamp works in place. */
static term *clamped(struct ggml_context *all, term *x, float least, float most) {
    return ggml_clamp(all, ggml_cont(all, x), least, most);
}

bool emit_glu_reverse(emit_call *call) {
    struct ggml_context *all = call->all;
    term *in[2], *from = plain_gradient(call);
    for (int half = 0; half < 2; half++)
        in[half] = term_plain(call->card, call->in[1] ? call->in[half] : half_of(call, call->in[0], half));
    tangent gate, up = {in[1], NULL};
    if (ggml_get_glu_op(call->host->tensor) == GGML_GLU_OP_SWIGLU_OAI) {
        float limit = op_parameter(call->host, 3);
        gate = swish(all, clamped(all, in[0], -INFINITY, limit), op_parameter(call->host, 2));
        gate.slope = ggml_mul(all, gate.slope, is_above(all, in[0], -1, limit));
        up = (tangent){ggml_scale_bias(all, clamped(all, in[1], -limit, limit), 1, 1),
                       is_between(all, in[1], -limit, limit)};
    } else {
        gate = unary_at(all, glu_gate(call->host->tensor), in[0]);
    }
    if (!gate.slope)
        return false;
    term *to[] = {ggml_mul(all, ggml_mul(all, from, gate.slope), up.value),
                  ggml_mul(all, from, up.slope ? ggml_mul(all, gate.value, up.slope) : gate.value)};
    for (int half = 0; half < 2; half++) {
        if (call->in[1])
            emit_gradient(call, half, to[half]);
        else
            term_add_to(call->card, to[half], half_of(call, emit_gradient_place(call, 0), half));
    }
    return true;
}
