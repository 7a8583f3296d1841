/* Ops that move values without changing them. */
#include "graph/ops/ops.h"

#include <inttypes.h>

static bool rows_match(const view *a, const view *b) {
    return view_has_float_rows(a) && view_has_float_rows(b) && (a->ne[0] % b->ne[0] == 0 || b->ne[0] % a->ne[0] == 0);
}

/* Element number `index`, counting along rows. */
static float *element_at(const view *v, int64_t index) {
    return view_element(v, view_row_like(v, v, index / v->ne[0]), index % v->ne[0]);
}

bool copy_forward(const op_call *call) {
    const view *from = &call->in[0], *to = &call->out;
    if (!rows_match(from, to))
        return forward_by_ggml(call);
    int64_t run = MIN(from->ne[0], to->ne[0]);
    for (int64_t i = 0; i < to->ne[0] * view_rows(to); i += run)
        memmove(element_at(to, i), element_at(from, i), run * sizeof(float));
    return true;
}

bool copy_reverse(const op_call *call) {
    const view *from = &call->out_gradient, *to = &call->in_gradient[0];
    int64_t run = rows_match(from, &call->in[0]) ? MIN(from->ne[0], call->in[0].ne[0]) : 1;
    for (int64_t i = 0; i < from->ne[0] * view_rows(from); i += run) {
        if (to->data)
            call->kernels->add_scaled(element_at(to, i), element_at(from, i), 1, run);
        /* What a copy overwrote had no effect. */
        if (call->in[1].data)
            memset(element_at(from, i), 0, run * sizeof(float));
    }
    return true;
}

bool get_rows_forward(const op_call *call) {
    if (!call->table)
        return forward_by_ggml(call);
    for (int64_t i = 0; i < call->out.ne[1]; i++) {
        int64_t row = view_index(&call->in[1], i, 0, 0);
        if (row < 0 || row >= call->table->shape[1])
            return fail(call->context, "%s has %" PRId64 " rows, but the text asks for row %" PRId64, call->table->name,
                        call->table->shape[1], row);
        if (!model_read_rows(call->context, call->table, row, 1, view_row(&call->out, i, 0, 0)))
            return false;
    }
    return true;
}

/* Rows of `listed`, in order, pair with the rows of `indexed` that `indices` name. */
typedef void row_pair_step(const row_kernels *kernels, float *listed, float *indexed, int64_t count);

static inline bool for_each_pair(const op_call *call, const view *listed, const view *indexed, row_pair_step *step) {
    const view *indices = &call->in[1];
    /* A transposed cache has as many rows as values, so finding each must be cheap. */
    if (view_rows(listed) == listed->ne[1] && indices->type == GGML_TYPE_I64 && indices->nb[0] == sizeof(int64_t) &&
        listed->ne[0] == 1) {
        for (int64_t i = 0; i < listed->ne[1]; i++)
            step(call->kernels, (float *)(listed->data + i * listed->nb[1]),
                 view_row(indexed, ((const int64_t *)indices->data)[i], 0, 0), 1);
        return true;
    }
    for (int64_t i3 = 0; i3 < listed->ne[3]; i3++)
        for (int64_t i2 = 0; i2 < listed->ne[2]; i2++)
            for (int64_t i1 = 0; i1 < listed->ne[1]; i1++)
                step(call->kernels, view_row(listed, i1, i2, i3),
                     view_row(indexed, view_index(&call->in[1], i1, i2, i3), i2, i3), listed->ne[0]);
    return true;
}

static void add_to_indexed(const row_kernels *kernels, float *listed, float *indexed, int64_t count) {
    kernels->add_scaled(indexed, listed, 1, count);
}

/* A transposed cache is written a single value at a time, hence the special cases. */
static void store_indexed(const row_kernels *kernels, float *listed, float *indexed, int64_t count) {
    (void)kernels;
    if (count == 1)
        *indexed = *listed;
    else
        memcpy(indexed, listed, count * sizeof *listed);
}

static void take_from_indexed(const row_kernels *kernels, float *listed, float *indexed, int64_t count) {
    if (count == 1) {
        *listed += *indexed;
        *indexed = 0;
    } else {
        kernels->add_scaled(listed, indexed, 1, count);
        memset(indexed, 0, count * sizeof *indexed);
    }
}

static void clear_indexed(const row_kernels *kernels, float *listed, float *indexed, int64_t count) {
    (void)kernels, (void)listed;
    memset(indexed, 0, count * sizeof *indexed);
}

bool get_rows_reverse(const op_call *call) {
    return for_each_pair(call, &call->out_gradient, &call->in_gradient[0], add_to_indexed);
}

bool set_rows_forward(const op_call *call) {
    if (call->out.type != GGML_TYPE_F32)
        return forward_by_ggml(call);
    return for_each_pair(call, &call->in[0], &call->out, store_indexed);
}

bool set_rows_reverse(const op_call *call) {
    if (!call->in_gradient[0].data)
        return for_each_pair(call, &call->in[0], &call->out_gradient, clear_indexed);
    return for_each_pair(call, &call->in_gradient[0], &call->out_gradient, take_from_indexed);
}

/* to += scale · from, over the extents of `shape`, either of them wrapping around. */
static void add_scaled_view(const view *to, const view *from, float scale, const view *shape) {
    for (int64_t row = 0; to->data && row < view_rows(shape); row++) {
        float *to_row = view_row_like(to, shape, row), *from_row = view_row_like(from, shape, row);
        for (int64_t i = 0; i < shape->ne[0]; i++)
            *view_element(to, to_row, i) += scale * *view_element(from, from_row, i);
    }
}

static void add_view(const view *to, const view *from, const view *shape) {
    add_scaled_view(to, from, 1, shape);
}

bool concat_reverse(const op_call *call) {
    int axis = call->tensor->op_params[0];
    view second = call->out_gradient;
    second.data += call->in[0].ne[axis] * second.nb[axis];
    add_view(&call->in_gradient[0], &call->out_gradient, &call->in[0]);
    add_view(&call->in_gradient[1], &second, &call->in[1]);
    return true;
}

bool pad_reverse(const op_call *call) {
    view inner = call->out_gradient;
    for (int axis = 0; axis < 4; axis++)
        inner.data += call->tensor->op_params[2 * axis] * inner.nb[axis];
    add_view(&call->in_gradient[0], &inner, &call->in[0]);
    return true;
}

/* REPEAT sums its gradient over the copies; SUM_ROWS and MEAN hand theirs to every term. */
bool spread_reverse(const op_call *call) {
    enum ggml_op op = call->tensor->op;
    add_scaled_view(&call->in_gradient[0], &call->out_gradient, op == GGML_OP_MEAN ? 1 / (float)call->in[0].ne[0] : 1,
                    op == GGML_OP_REPEAT ? &call->out : &call->in[0]);
    return true;
}

/* What is added is a bias, which needs no gradient. */
bool add_id_reverse(const op_call *call) {
    add_view(&call->in_gradient[0], &call->out_gradient, &call->out);
    return true;
}
