/* Sums, products and quotients of two tensors, the second of which may be broadcast; and scaling by a constant. */
#include "graph/ops/ops.h"

static bool has_whole_rows(const op_call *call) {
    return view_has_float_rows(&call->out) && view_has_float_rows(&call->in[0]) && view_has_float_rows(&call->in[1]) &&
           (call->in[1].ne[0] == call->out.ne[0] || call->in[1].ne[0] == 1);
}

bool binary_forward(const op_call *call) {
    if (!has_whole_rows(call))
        return forward_by_ggml(call);
    const view *out = &call->out;
    bool adds = call->tensor->op == GGML_OP_ADD;
    for (int64_t row = 0; row < view_rows(out); row++) {
        float *to = view_row_like(out, out, row);
        const float *a = view_row_like(&call->in[0], out, row), *b = view_row_like(&call->in[1], out, row);
        if (call->in[1].ne[0] == 1)
            call->kernels->scale(to, a, adds ? 1 : *b, adds ? *b : 0, out->ne[0]);
        else
            (adds ? call->kernels->add : call->kernels->multiply)(to, a, b, out->ne[0]);
    }
    return true;
}

/* One row of each tensor. The values are there only for MUL and DIV, and a gradient only where it is wanted. */
typedef struct {
    float *gradient, *a, *b, *a_gradient, *b_gradient;
} binary_row;

static void reverse_by_element(const op_call *call, binary_row row) {
    enum ggml_op op = call->tensor->op;
    for (int64_t i = 0; i < call->out.ne[0]; i++) {
        float a_slope = 1, b_slope = op == GGML_OP_SUB ? -1 : 1, gradient = *view_element(&call->out, row.gradient, i);
        if (op == GGML_OP_MUL || op == GGML_OP_DIV) {
            float a = *view_element(&call->in[0], row.a, i), b = *view_element(&call->in[1], row.b, i);
            a_slope = op == GGML_OP_MUL ? b : 1 / b;
            b_slope = op == GGML_OP_MUL ? a : -a / (b * b);
        }
        if (row.a_gradient)
            *view_element(&call->in[0], row.a_gradient, i) += a_slope * gradient;
        if (row.b_gradient)
            *view_element(&call->in[1], row.b_gradient, i) += b_slope * gradient;
    }
}

static void reverse_by_row(const op_call *call, binary_row row) {
    const row_kernels *kernels = call->kernels;
    int64_t count = call->out.ne[0];
    bool adds = call->tensor->op == GGML_OP_ADD, single = call->in[1].ne[0] == 1;
    if (row.a_gradient && (adds || single))
        kernels->add_scaled(row.a_gradient, row.gradient, adds ? 1 : *row.b, count);
    else if (row.a_gradient)
        kernels->add_product(row.a_gradient, row.gradient, row.b, 1, count);
    if (row.b_gradient && adds)
        kernels->add_scaled(row.b_gradient, row.gradient, 1, count);
    else if (row.b_gradient && single)
        *row.b_gradient += kernels->dot(row.gradient, row.a, count);
    else if (row.b_gradient)
        kernels->add_product(row.b_gradient, row.gradient, row.a, 1, count);
}

static float *row_if_present(const view *v, const view *shape, int64_t row) {
    return v->data ? view_row_like(v, shape, row) : NULL;
}

bool binary_reverse(const op_call *call) {
    const view *out = &call->out;
    enum ggml_op op = call->tensor->op;
    bool quick = has_whole_rows(call) && (op == GGML_OP_MUL || (op == GGML_OP_ADD && call->in[1].ne[0] == out->ne[0]));
    for (int64_t i = 0; i < view_rows(out); i++) {
        binary_row row = {view_row_like(&call->out_gradient, out, i), view_row_like(&call->in[0], out, i),
                          view_row_like(&call->in[1], out, i), row_if_present(&call->in_gradient[0], out, i),
                          row_if_present(&call->in_gradient[1], out, i)};
        (quick ? reverse_by_row : reverse_by_element)(call, row);
    }
    return true;
}

bool scale_forward(const op_call *call) {
    const view *out = &call->out;
    for (int64_t row = 0; row < view_rows(out); row++)
        call->kernels->scale(view_row_like(out, out, row), view_row_like(&call->in[0], out, row), op_parameter(call, 0),
                             op_parameter(call, 1), out->ne[0]);
    return true;
}

bool scale_reverse(const op_call *call) {
    const view *out = &call->out;
    for (int64_t row = 0; row < view_rows(out); row++)
        call->kernels->add_scaled(view_row_like(&call->in_gradient[0], out, row),
                                  view_row_like(&call->out_gradient, out, row), op_parameter(call, 0), out->ne[0]);
    return true;
}
