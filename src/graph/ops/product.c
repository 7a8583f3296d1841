/* Matrix products: plain or batched (MUL_MAT), and through experts (MUL_MAT_ID), whose tokens are gathered first. */
#include "graph/ops/ops.h"

#include "base/size.h"

enum { MATRIX, INPUT, ROUTES };
/* An expert's tokens are padded to this, since oneDNN compiles a kernel for each shape. */
enum { TOKEN_STEP = 8 };

static bool is_one_run(const view *v) {
    return v->nb[2] == v->nb[1] * v->ne[1] && v->ne[3] == 1 && (int64_t)v->nb[1] >= v->ne[0] * 4;
}

/* One matrix applied to a whole batch is one large product, not many thin ones. */
static op_call flattened(const op_call *call) {
    op_call flat = *call;
    if (call->in[MATRIX].ne[2] * call->in[MATRIX].ne[3] > 1 || !is_one_run(&call->in[INPUT]) || !is_one_run(&call->out))
        return flat;
    view *views[] = {&flat.out, &flat.out_gradient, &flat.in[INPUT], &flat.in_gradient[INPUT]};
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        views[i]->ne[1] *= views[i]->ne[2];
        views[i]->ne[2] = 1;
    }
    return flat;
}

/* Matrix number `batch` of the output meets this one of `v`. Unlike other ops, products repeat each in a run. */
static float *matrix_of(const view *v, const view *out, int64_t batch) {
    return view_row(v, 0, batch % out->ne[2] / (out->ne[2] / v->ne[2]), batch / out->ne[2] / (out->ne[3] / v->ne[3]));
}

static bool takes_dense_products(const op_call *call) {
    return (call->weight || view_has_float_rows(&call->in[MATRIX])) && view_has_float_rows(&call->in[INPUT]);
}

/* Packing rounds the activations by itself. */
static bool must_round(const op_call *call) {
    return call->activation_block && !weight_is_packed(call->weight);
}

/* `work` lacks its right operand: the matrix that meets this batch, transposed forwards. */
static bool meet_matrix(const op_call *call, int64_t batch, bool forwards, matrix_product work) {
    const view *matrix = &call->in[MATRIX], *out = &call->out;
    if (call->weight)
        return multiply_by_weight(call->context, call->weight, batch / (out->ne[2] / matrix->ne[2]), 0, forwards, work);
    work.b = (forwards ? transposed : plain)(matrix_of(matrix, out, batch), view_stride(matrix));
    return dense_product(call->context, work);
}

int64_t product_scratch_floats(const struct ggml_tensor *out, int64_t depth) {
    return out->op == GGML_OP_MUL_MAT ? MIN(ggml_nrows(out), STRIP_TOKENS) * depth
                                      : round_up(ggml_nrows(out), TOKEN_STEP) * (depth + out->ne[0] + 2);
}

static bool multiply_strip(const op_call *call, int64_t batch, int64_t first) {
    const view *input = &call->in[INPUT], *out = &call->out;
    int64_t columns = input->ne[0], count = MIN(STRIP_TOKENS, input->ne[1] - first);
    operand x = plain(matrix_of(input, out, batch) + first * view_stride(input), view_stride(input));
    if (must_round(call)) {
        float *rounded = scratch_floats(call->context, &call->space->general, count * columns);
        if (!rounded)
            return false;
        for (int64_t i = 0; i < count; i++)
            call->kernels->round_to_8_bits(rounded + i * columns, x.values + i * x.stride, call->activation_block,
                                           columns);
        x = plain(rounded, columns);
    }
    return meet_matrix(call, batch, true,
                       (matrix_product){count, out->ne[0], columns, x,
                                        .c = matrix_of(out, out, batch) + first * view_stride(out),
                                        .c_stride = view_stride(out)});
}

bool product_forward(const op_call *call) {
    if (!takes_dense_products(call))
        return forward_by_ggml(call);
    op_call flat = flattened(call);
    for (int64_t batch = 0; batch < flat.out.ne[2] * flat.out.ne[3]; batch++)
        for (int64_t first = 0; first < flat.out.ne[1]; first += STRIP_TOKENS)
            if (!multiply_strip(&flat, batch, first))
                return false;
    return true;
}

bool product_reverse(const op_call *call) {
    op_call flat = flattened(call);
    const view *matrix = &flat.in[MATRIX], *input = &flat.in[INPUT], *out = &flat.out, *to = flat.in_gradient;
    bool ok = true;
    for (int64_t batch = 0; ok && batch < out->ne[2] * out->ne[3]; batch++) {
        const float *from = matrix_of(&flat.out_gradient, out, batch);
        if (to[INPUT].data)
            ok = meet_matrix(&flat, batch, false,
                             (matrix_product){input->ne[1], input->ne[0], out->ne[0], plain(from, view_stride(out)),
                                              .c = matrix_of(&to[INPUT], out, batch), .c_stride = view_stride(input),
                                              .accumulate = true});
        if (ok && to[MATRIX].data)
            ok = dense_product(call->context, (matrix_product){out->ne[0], input->ne[0], input->ne[1],
                                                               transposed(from, view_stride(out)),
                                                               plain(matrix_of(input, out, batch), view_stride(input)),
                                                               matrix_of(&to[MATRIX], out, batch), view_stride(matrix),
                                                               .accumulate = true});
    }
    return ok;
}

int64_t product_places(const op_call *call, int64_t matrix, int64_t length, int64_t padded_length,
                       vector_place *places) {
    const view *out = &call->out;
    bool routed = call->tensor->op == GGML_OP_MUL_MAT_ID, tokens_first = !routed && out->ne[1] == padded_length;
    int64_t count = 0, run = routed ? out->ne[2] : out->ne[2] / call->in[MATRIX].ne[2];
    int64_t first = routed ? 0 : matrix * run;
    int64_t end1 = tokens_first ? length : out->ne[1];
    int64_t end2 = first + (!tokens_first && run == padded_length ? length : run);
    for (int64_t i2 = first; i2 < end2; i2++)
        for (int64_t i1 = 0; i1 < end1; i1++)
            if (!routed || view_index(&call->in[ROUTES], i1, i2, 0) == matrix)
                places[count++] = (vector_place){(int32_t)i1, (int32_t)i2};
    return count;
}

void gather_vectors(const view *from, const vector_place *places, int64_t count, float *to) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * from->ne[0], view_row(from, places[i].i1, places[i].i2, 0), from->ne[0] * sizeof *to);
}

static void scatter_results(const op_call *call, const float *results, const vector_place *places, int64_t count,
                            const view *to, bool forwards) {
    int64_t width = to->ne[0];
    for (int64_t i = 0; i < count; i++) {
        float *row = view_row(to, places[i].i1, places[i].i2, 0);
        if (forwards)
            memcpy(row, results + i * width, width * sizeof *row);
        else
            call->kernels->add_scaled(row, results + i * width, 1, width);
    }
}

/* A streamed expert gets the very values that expanding its stack would give it. */
static bool meet_expert(const op_call *call, int64_t expert, bool forwards, matrix_product work) {
    if (!call->weight) {
        const view *stack = &call->in[MATRIX];
        work.b = (forwards ? transposed : plain)(view_row(stack, 0, expert, 0), view_stride(stack));
        return dense_product(call->context, work);
    }
    if (!call->table)
        return multiply_by_weight(call->context, call->weight, expert, 0, forwards, work);
    expanded_weight one = *call->weight;
    one.matrices = 1;
    one.forwards = forwards;
    one.backwards = !forwards;
    one.data =
        (char *)scratch_floats(call->context, &call->space->expert, (int64_t)(expanded_bytes(&one) / sizeof(float)));
    return one.data && expand_rows(call->context, call->table, expert * one.rows, &one, false) &&
           multiply_by_weight(call->context, &one, 0, 0, forwards, work);
}

/* All of the stack, since a page fault may map megabytes on either side. */
static void release_experts(const op_call *call) {
    if (call->table && call->table_is_mapped)
        file_release_pages(call->table->data, call->table->bytes);
}

/* Forwards, out = x Wᵀ for each expert. Backwards, the input's gradient gains g W. */
static bool through_experts(const op_call *call, const view *from, const view *to, bool forwards) {
    int64_t most = round_up(view_rows(&call->out), TOKEN_STEP), tokens = call->out.ne[2], depth = from->ne[0],
            width = to->ne[0];
    float *gathered = scratch_floats(call->context, &call->space->general, most * (depth + width + 2));
    if (!gathered)
        return false;
    float *results = gathered + most * depth;
    vector_place *places = (void *)(results + most * width);
    const view *stack = &call->in[MATRIX];
    for (int64_t expert = 0; expert < stack->ne[2]; expert++) {
        int64_t count = product_places(call, expert, tokens, tokens, places);
        if (count == 0)
            continue;
        int64_t padded = round_up(count, TOKEN_STEP);
        gather_vectors(from, places, count, gathered);
        memset(gathered + count * depth, 0, (padded - count) * depth * sizeof *gathered);
        if (forwards && must_round(call))
            call->kernels->round_to_8_bits(gathered, gathered, call->activation_block, count * depth);
        if (!meet_expert(
                call, expert, forwards,
                (matrix_product){padded, width, depth, plain(gathered, depth), .c = results, .c_stride = width}))
            return false;
        release_experts(call);
        scatter_results(call, results, places, count, to, forwards);
    }
    return true;
}

bool expert_product_forward(const op_call *call) {
    return through_experts(call, &call->in[INPUT], &call->out, true);
}

bool expert_product_reverse(const op_call *call) {
    return through_experts(call, &call->out_gradient, &call->in_gradient[INPUT], false);
}
