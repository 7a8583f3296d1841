/* DeepSeek V4's hyper-connections, which keep several residual streams. For each token,
 *     a branch reads   x = Σᵢ preᵢ · streamᵢ,
 *     and stream j becomes   postⱼ · branch(x) + Σᵢ mixingᵢⱼ · streamᵢ,
 * where Sinkhorn's iteration has made each row and each column of the mixing matrix sum to about 1. */
#include "graph/ops/ops.h"

static float *number_at(const view *v, int64_t i0, int64_t i1, int64_t i2) {
    return view_element(v, view_row(v, i1, i2, 0), i0);
}

/* In one of the op's inputs, and so in its gradient. */
typedef struct {
    int input;
    int64_t i0, i1, i2;
} input_place;

static float *at(const view *inputs, input_place where) {
    return number_at(&inputs[where.input], where.i0, where.i1, where.i2);
}

/* One term of a weighted sum of vectors. */
typedef struct {
    input_place vector, weight;
} term;

typedef term term_finder(int64_t token, int64_t output, int64_t index);

static term read_term(int64_t token, int64_t output, int64_t index) {
    enum { STREAM, PRE };
    (void)output;
    return (term){{STREAM, 0, index, token}, {PRE, index, token, 0}};
}

/* The branch comes first, and then the streams. */
static term write_term(int64_t token, int64_t output, int64_t index) {
    enum { BRANCH, STREAM, POST, MIXING };
    if (index == 0)
        return (term){{BRANCH, 0, token, 0}, {POST, output, token, 0}};
    return (term){{STREAM, 0, index - 1, token}, {MIXING, output, index - 1, token}};
}

static void reverse_term(const op_call *call, term one, const float *from) {
    const view *to = call->in_gradient;
    if (to[one.vector.input].data)
        call->kernels->add_scaled(at(to, one.vector), from, *at(call->in, one.weight), call->out.ne[0]);
    if (to[one.weight.input].data)
        *at(to, one.weight) += call->kernels->dot(from, at(call->in, one.vector), call->out.ne[0]);
}

static bool sum_terms(const op_call *call, term_finder *find, int64_t outputs, int64_t terms, bool forwards) {
    const view *out = forwards ? &call->out : &call->out_gradient;
    for (int64_t row = 0; row < view_rows(out); row++) {
        float *sum = view_row_like(out, out, row);
        if (forwards)
            memset(sum, 0, out->ne[0] * sizeof *sum);
        for (int64_t i = 0; i < terms; i++) {
            term one = find(row / outputs, row % outputs, i);
            if (forwards)
                call->kernels->add_scaled(sum, at(call->in, one.vector), *at(call->in, one.weight), out->ne[0]);
            else
                reverse_term(call, one, sum);
        }
    }
    return true;
}

bool read_streams_forward(const op_call *call) {
    return sum_terms(call, read_term, 1, call->in[0].ne[1], true);
}

bool read_streams_reverse(const op_call *call) {
    return sum_terms(call, read_term, 1, call->in[0].ne[1], false);
}

bool write_streams_forward(const op_call *call) {
    return sum_terms(call, write_term, call->out.ne[1], call->out.ne[1] + 1, true);
}

bool write_streams_reverse(const op_call *call) {
    return sum_terms(call, write_term, call->out.ne[1], call->out.ne[1] + 1, false);
}

enum { LOGITS, SCALES, BIASES };
/* ggml takes no other number of streams. The mixing's logits follow those of `pre` and `post`, as its scale does. */
enum { STREAMS = 4, CELLS = STREAMS * STREAMS, FIRST_LOGIT = 2 * STREAMS, MIXING_SCALE = 2 };

/* Sinkhorn's steps divide the columns by their sums, then the rows, and so on. */
static int cell_of(int64_t step, int line, int place) {
    return step % 2 ? line * STREAMS + place : place * STREAMS + line;
}

static void normalise_lines(int64_t step, float epsilon, float *matrix, float *divisors) {
    for (int line = 0; line < STREAMS; line++) {
        divisors[line] = epsilon;
        for (int i = 0; i < STREAMS; i++)
            divisors[line] += matrix[cell_of(step, line, i)];
        for (int i = 0; i < STREAMS; i++)
            matrix[cell_of(step, line, i)] /= divisors[line];
    }
}

/* y = x / s, so dx = (g - g·y) / s. The matrix goes back from y to x as well. */
static void reverse_lines(int64_t step, const float *divisors, float *matrix, float *gradient) {
    for (int line = 0; line < STREAMS; line++) {
        float along = 0;
        for (int i = 0; i < STREAMS; i++)
            along += gradient[cell_of(step, line, i)] * matrix[cell_of(step, line, i)];
        for (int i = 0; i < STREAMS; i++) {
            int cell = cell_of(step, line, i);
            gradient[cell] = (gradient[cell] - along) / divisors[line];
            matrix[cell] *= divisors[line];
        }
    }
}

static void reverse_mixing_of(const op_call *call, int64_t token, int64_t steps, float *divisors) {
    float epsilon = op_parameter(call, 0), scale = *number_at(&call->in[SCALES], MIXING_SCALE, 0, 0);
    float softmax[CELLS], matrix[CELLS], gradient[CELLS];
    for (int i = 0; i < CELLS; i++) {
        softmax[i] = scale * *number_at(&call->in[LOGITS], FIRST_LOGIT + i, token, 0) +
                     *number_at(&call->in[BIASES], FIRST_LOGIT + i, 0, 0);
        gradient[i] = *number_at(&call->out_gradient, i % STREAMS, i / STREAMS, token);
    }
    for (int i = 0; i < CELLS; i += STREAMS)
        call->kernels->softmax(softmax + i, NULL, 1, -INFINITY, STREAMS);
    call->kernels->scale(matrix, softmax, 1, epsilon, CELLS);
    for (int64_t step = 0; step < steps; step++)
        normalise_lines(step, epsilon, matrix, divisors + step * STREAMS);
    for (int64_t step = steps - 1; step >= 0; step--)
        reverse_lines(step, divisors + step * STREAMS, matrix, gradient);
    for (int i = 0; i < CELLS; i += STREAMS)
        call->kernels->softmax_reverse(gradient + i, softmax + i, scale, STREAMS);
    for (int i = 0; i < CELLS; i++)
        *number_at(&call->in_gradient[LOGITS], FIRST_LOGIT + i, token, 0) += gradient[i];
}

/* The scale and the biases are weights, which need no gradient. */
bool stream_mixing_reverse(const op_call *call) {
    int64_t steps = 2 * (int64_t)call->tensor->op_params[1] - 1;
    float *divisors = scratch_floats(call->context, &call->space->general, steps * STREAMS);
    for (int64_t token = 0; divisors && token < call->out.ne[2]; token++)
        reverse_mixing_of(call, token, steps, divisors);
    return divisors;
}
