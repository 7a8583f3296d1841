/* Left-looking Cholesky, A = L Lᵀ, with the last block of the order first; reversed at the end, L becomes I + F. */
#include "kernel/cholesky.h"

#include "base/parallel.h"
#include "base/pool.h"
#include "base/size.h"
#include "kernel/quick.h"
#include "kernel/rows.h"

#include <math.h>
#include <string.h>

typedef struct {
    snug_context *context;
    block_factors *out;
    double *unexplained; /* the diagonal of the Schur complement */
    float *panel;        /* [padded × block] */
    float *explained;    /* the same */
    float *inverses;     /* of L's diagonal blocks */
    quick_matrix lower;  /* L, packed in whole steps of depth */
    quick_matrix pivots; /* its rows of the block at hand */
    settled_columns far;
} elimination;

#define SWAP(type, a, b)                                                                                               \
    do {                                                                                                               \
        type kept = a;                                                                                                 \
        (a) = b;                                                                                                       \
        (b) = kept;                                                                                                    \
    } while (0)

/* Moves to `position` the run of `length` indices, among those before `end`, that has least left unexplained. */
static void bring_forward(elimination *job, int64_t done, int64_t position, int64_t end, int64_t length) {
    int64_t best = position;
    double least = INFINITY;
    for (int64_t first = position; first < end; first += length) {
        double sum = 0;
        for (int64_t i = first; i < first + length; i++)
            sum += job->unexplained[i];
        if (sum < least)
            least = sum, best = first;
    }
    block_factors *out = job->out;
    for (int64_t i = 0; i < length && best != position; i++) {
        SWAP(int64_t, out->order[position + i], out->order[best + i]);
        SWAP(double, job->unexplained[position + i], job->unexplained[best + i]);
        swap_bytes(out->feedback + (position + i) * out->stride, out->feedback + (best + i) * out->stride,
                   done * sizeof(float));
    }
    if (best != position)
        quick_swap(&job->lower, position, best, length, done);
}

static void choose_block(elimination *job, int64_t first) {
    const block_factors *out = job->out;
    if (out->nest && first % out->nest == 0)
        bring_forward(job, first, first, out->padded, out->nest);
    int64_t end = out->nest ? (first / out->nest + 1) * out->nest : out->padded;
    for (int64_t position = first; position < first + out->block; position += out->run)
        bring_forward(job, first, position, end, out->run);
}

static const float *lower_row(const block_factors *a, int64_t row) {
    return a->matrix + triangle_row(a->size, a->is_packed, row);
}

static float entry(const block_factors *a, int64_t i, int64_t j) {
    if (i >= a->size || j >= a->size)
        return i == j;
    float coupling = a->couplings ? a->couplings[i] * a->couplings[j] : 1;
    return i == j ? a->diagonal[i] : (float)a->scale * coupling * lower_row(a, MAX(i, j))[MIN(i, j)];
}

/* The panel becomes A's columns of the block, less `explained`. */
static void gather_panel(const elimination *job, int64_t first) {
    enum { ROWS_AHEAD = 16 };
    const block_factors *a = job->out;
    const int64_t *columns = a->order + first, block = a->block;
    int64_t highest = 0, lowest = a->padded;
    const float *lines[CHOLESKY_LARGEST_BLOCK];
    for (int64_t j = 0; j < block; j++) {
        highest = MAX(highest, columns[j]), lowest = MIN(lowest, columns[j]);
        lines[j] = lower_row(a, MIN(columns[j], a->size - 1));
    }
    float scale = (float)a->scale;
    for (int64_t i = 0; i < a->padded - first; i++) {
        int64_t row = columns[i], ahead = columns[MIN(i + ROWS_AHEAD, a->padded - first - 1)];
        for (int64_t j = 0; ahead > highest && ahead < a->size && j < block; j += a->run > 1 ? 15 : 1)
            __builtin_prefetch(lower_row(a, ahead) + columns[j]);
        float *out = job->panel + i * block;
        const float *explained = job->explained + i * block;
        if (!a->couplings && row > highest && row < a->size) {
            const float *line = lower_row(a, row);
            for (int64_t j = 0; j < block; j++)
                out[j] = scale * line[columns[j]] - explained[j];
        } else if (!a->couplings && row < lowest && highest < a->size) {
            for (int64_t j = 0; j < block; j++)
                out[j] = scale * lines[j][row] - explained[j];
        } else {
            for (int64_t j = 0; j < block; j++)
                out[j] = entry(a, row, columns[j]) - explained[j];
        }
    }
}

/* What the columns of L so far explain of the panel. Those past the last whole step are multiplied as floats. */
static bool explain_panel(elimination *job, int64_t first) {
    const block_factors *out = job->out;
    int64_t block = out->block, rows = out->padded - first, packed = first / QUICK_DEPTH_STEP * QUICK_DEPTH_STEP;
    int64_t settled = job->far.span ? first / job->far.span * job->far.span : 0;
    if (settled && !job->far.explain(job->far.user, first, job->explained))
        return false;
    if (packed > settled) {
        job->pivots.floats = operand_from(job->lower.floats, first, 0);
        quick_refresh(job->context, &job->pivots, (extent){0, block}, (extent){settled, packed - settled});
        if (!quick_multiply_from(
                job->context, settled,
                (quick_product){&job->lower, &job->pivots, {first, rows}, block, packed, job->explained, block}))
            return false;
    }
    const float *rest = out->feedback + first * out->stride + packed;
    return first == packed ||
           dense_product(job->context, (matrix_product){rows, block, first - packed, plain(rest, out->stride),
                                                        transposed(rest, out->stride), job->explained, block,
                                                        .accumulate = packed > 0});
}

/* The inverse of the lower Cholesky factor of one block. */
static bool invert_factor(const float *block, int64_t size, float *inverse) {
    double lower[CHOLESKY_LARGEST_BLOCK][CHOLESKY_LARGEST_BLOCK], column[CHOLESKY_LARGEST_BLOCK];
    for (int64_t i = 0; i < size; i++)
        for (int64_t j = 0; j <= i; j++) {
            double rest = block[i * size + j];
            for (int64_t k = 0; k < j; k++)
                rest -= lower[i][k] * lower[j][k];
            if (i == j && !(rest > 0))
                return false;
            lower[i][j] = i == j ? sqrt(rest) : rest / lower[j][j];
        }
    for (int64_t j = 0; j < size; j++)
        for (int64_t i = j; i < size; i++) {
            double rest = i == j;
            for (int64_t k = j; k < i; k++)
                rest -= lower[i][k] * column[k];
            column[i] = rest / lower[i][i];
            inverse[i * size + j] = (float)column[i];
        }
    return true;
}

static bool eliminate_block(elimination *job, int64_t first) {
    block_factors *out = job->out;
    int64_t block = out->block, rows = out->padded - first, stride = out->stride;
    if (!explain_panel(job, first))
        return false;
    gather_panel(job, first);
    float *lower = out->feedback + first * stride, *inverse = job->inverses + first * block;
    memcpy(out->blocks + first * block, job->panel, block * block * sizeof(float));
    out->definite = invert_factor(job->panel, block, inverse);
    if (!out->definite)
        return true;
    matrix_product solved = {
        rows, block, block, plain(job->panel, block), transposed(inverse, block), lower + first, .c_stride = stride};
    if (!dense_product(job->context, solved))
        return false;
    const row_kernels *kernels = KERNELS(row_kernels, job->context->cpu);
    for (int64_t i = block; i < rows; i++)
        job->unexplained[first + i] -= kernels->dot(lower + i * stride + first, lower + i * stride + first, block);
    int64_t end = first + block;
    if (end % QUICK_DEPTH_STEP == 0)
        quick_refresh(job->context, &job->lower, (extent){end, rows - block},
                      (extent){end - QUICK_DEPTH_STEP, QUICK_DEPTH_STEP});
    return true;
}

/* Divides each column of blocks by its diagonal block, and writes it above the diagonal, reversed both ways. */
static bool turn_into_feedback(elimination *job) {
    block_factors *out = job->out;
    int64_t block = out->block, last = out->padded - 1, block_floats = out->padded * block;
    for (int64_t first = 0; first + block < out->padded; first += block) {
        int64_t below = first + block, rows = out->padded - below;
        float reversed[CHOLESKY_LARGEST_BLOCK * CHOLESKY_LARGEST_BLOCK];
        for (int64_t i = 0; i < block * block; i++)
            reversed[i] = job->inverses[first * block + i / block * block + block - 1 - i % block];
        matrix_product divided = {rows,
                                  block,
                                  block,
                                  operand_from(job->lower.floats, below, first),
                                  plain(reversed, block),
                                  job->panel,
                                  .c_stride = block};
        if (!dense_product(job->context, divided))
            return false;
        for (int64_t i = 0; i < rows; i++)
            memcpy(out->feedback + (last - below - i) * out->stride + rows, job->panel + i * block,
                   block * sizeof(float));
    }
    for (int64_t i = 0; i < out->padded / 2; i++)
        SWAP(int64_t, out->order[i], out->order[last - i]);
    for (int64_t i = 0; i < block_floats / 2; i++)
        SWAP(float, out->blocks[i], out->blocks[block_floats - 1 - i]);
    return true;
}

bool cholesky_by_blocks(snug_context *context, block_factors *factors, settled_columns far) {
    pool memory = {.context = context};
    int64_t padded = factors->padded, block = factors->block;
    elimination job = {context,
                       factors,
                       POOL_ARRAY(&memory, double, padded),
                       POOL_ARRAY(&memory, float, (padded * block)),
                       POOL_ARRAY(&memory, float, (padded * block)),
                       .inverses = POOL_ARRAY(&memory, float, (padded * block)),
                       .far = far};
    operand lower = plain(factors->feedback, factors->stride);
    bool ok = quick_start(&memory, factors->precision, LEFT_OPERAND, lower, padded, padded, &job.lower) &&
              quick_start(&memory, factors->precision, RIGHT_OPERAND, lower, block, padded, &job.pivots) &&
              !memory.failed;
    for (int64_t i = 0; ok && i < padded; i++) {
        int64_t index = factors->order[i] = padded - 1 - i;
        job.unexplained[i] = index < factors->size ? factors->diagonal[index] : -INFINITY;
    }
    factors->definite = true;
    for (int64_t first = 0; ok && factors->definite && first < padded; first += block) {
        choose_block(&job, first);
        ok = eliminate_block(&job, first);
    }
    ok = ok && (!factors->definite || turn_into_feedback(&job));
    pool_free(&memory);
    return ok;
}

enum { SOLVED_ROWS = 256 };

typedef struct {
    snug_context *context;
    const block_factors *factors;
    const float *inverses; /* of the lower factors of S's blocks */
    float *rows;
    int64_t count;
} solution;

/* Undoes (I + F)ᵀ from the last block to the first, and then S and I + F from the first to the last. */
static bool substitute(const solution *job, float *rows, int64_t count, float *panel) {
    const block_factors *a = job->factors;
    int64_t block = a->block, padded = a->padded;
    bool ok = true;
    for (int64_t end = padded - block; ok && end > 0; end -= block)
        ok = dense_product(job->context,
                           (matrix_product){count, block, padded - end, plain(rows + end, padded),
                                            transposed(a->feedback + (end - block) * a->stride + end, a->stride),
                                            rows + end - block, padded, -1, true});
    for (int64_t first = 0; ok && first < padded; first += block) {
        const float *inverse = job->inverses + first * block;
        matrix_product halfway = {
            count, block, block, plain(rows + first, padded), transposed(inverse, block), panel, .c_stride = block};
        matrix_product divided = {
            count, block, block, plain(panel, block), plain(inverse, block), rows + first, .c_stride = padded};
        matrix_product passed = {
            count,  block, first, plain(rows, padded), plain(a->feedback + first, a->stride), rows + first,
            padded, -1,    true};
        ok = dense_product(job->context, halfway) && dense_product(job->context, divided) &&
             (first == 0 || dense_product(job->context, passed));
    }
    return ok;
}

static bool solve_rows(void *user, int64_t index, int worker) {
    (void)worker;
    const solution *job = user;
    const block_factors *a = job->factors;
    pool memory = {.context = job->context};
    int64_t count = MIN(SOLVED_ROWS, job->count - index * SOLVED_ROWS);
    float *rows = job->rows + index * SOLVED_ROWS * a->size;
    float *ordered = POOL_ARRAY(&memory, float, count * a->padded),
          *panel = POOL_ARRAY(&memory, float, count * a->block);
    bool ok = ordered && panel;
    for (int64_t row = 0; ok && row < count; row++)
        for (int64_t place = 0; place < a->size; place++)
            ordered[row * a->padded + place] = rows[row * a->size + a->order[place]];
    ok = ok && substitute(job, ordered, count, panel);
    for (int64_t row = 0; ok && row < count; row++)
        for (int64_t place = 0; place < a->size; place++)
            rows[row * a->size + a->order[place]] = ordered[row * a->padded + place];
    pool_free(&memory);
    return ok;
}

bool cholesky_solve(snug_context *context, const block_factors *factors, float *rows, int64_t count) {
    pool memory = {.context = context};
    int64_t block = factors->block;
    float *inverses = POOL_ARRAY(&memory, float, factors->padded *block);
    bool ok = inverses;
    for (int64_t first = 0; ok && first < factors->padded; first += block)
        ok = invert_factor(factors->blocks + first * block, block, inverses + first * block) ||
             fail(context, "a matrix is too near singular to solve with");
    ok = ok && parallel_for(context, divide_up(count, SOLVED_ROWS), solve_rows,
                            &(solution){context, factors, inverses, rows, count});
    pool_free(&memory);
    return ok;
}
