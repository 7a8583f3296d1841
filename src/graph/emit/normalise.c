/* The norms and softmax. */
#include "graph/emit/steps.h"

bool emit_rms_norm(emit_call *call) {
    struct ggml_context *all = call->all;
    if (call->approximate)
        return emit_as_it_is(call);
    /* An overflow must show as NaN, not pass as a row of zeros: an infinity times 0 is one. */
    term *x = plain_input(call, 0), *mean_square = ggml_mean(all, ggml_sqr(all, x));
    term *root = ggml_sqrt(all, ggml_scale_bias(all, mean_square, 1, op_parameter(call->host, 0)));
    term_store(call->card, ggml_div(all, x, ggml_add(all, root, ggml_scale(all, root, 0))), call->out);
    return true;
}

static term *centred(struct ggml_context *all, term *x) {
    return ggml_sub(all, x, ggml_mean(all, x));
}

/* With y = x / r, dx = (g - y (g·y) / n) / r. */
bool emit_norm_reverse(emit_call *call) {
    struct ggml_context *all = call->all;
    enum ggml_op op = call->host->tensor->op;
    float epsilon = op_parameter(call->host, 0);
    term *x = plain_input(call, 0), *from = plain_gradient(call);
    if (op == GGML_OP_NORM) {
        x = centred(all, x);
        from = centred(all, from);
    }
    term *r, *along;
    if (op == GGML_OP_L2_NORM) {
        term *excess = ggml_scale_bias(all, ggml_sqrt(all, ggml_sum_rows(all, ggml_sqr(all, x))), 1, -epsilon);
        r = ggml_scale_bias(all, ggml_relu(all, excess), 1, epsilon);
        along = ggml_mul(all, ggml_sum_rows(all, ggml_mul(all, from, x)), ggml_step(all, excess));
    } else {
        r = ggml_sqrt(all, ggml_scale_bias(all, ggml_mean(all, ggml_sqr(all, x)), 1, epsilon));
        along = ggml_mean(all, ggml_mul(all, from, x));
    }
    along = ggml_div(all, ggml_div(all, along, r), r);
    emit_gradient(call, 0, ggml_div(all, ggml_sub(all, from, ggml_mul(all, x, along)), r));
    return true;
}

bool emit_softmax_reverse(emit_call *call) {
    struct ggml_context *all = call->all;
    term *p = term_plain(call->card, call->out), *from = plain_gradient(call);
    term *to = ggml_mul(all, p, ggml_sub(all, from, ggml_sum_rows(all, ggml_mul(all, from, p))));
    emit_gradient(call, 0, ggml_scale(all, to, op_parameter(call->host, 0)));
    return true;
}
