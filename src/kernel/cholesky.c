/* Left-looking Cholesky, A = L Lᵀ, with the last block of the order first; reversed at the end, L becomes I + F. */
#include "kernel/cholesky.h"

#include "base/parallel.h"
#include "base/pool.h"
#include "base/size.h"
#include "kernel/dense.h"

#include <math.h>
#include <string.h>

typedef struct {
    snug_context *context;
    block_factors *out;
    double *unexplained; /* the diagonal of the Schur complement */
    float *panel;        /* [padded × block] */
    float *inverses;     /* of L's diagonal blocks */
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
        float *a = out->feedback + (position + i) * out->stride, *b = out->feedback + (best + i) * out->stride;
        for (int64_t j = 0; j < done; j++)
            SWAP(float, a[j], b[j]);
    }
}

static void choose_block(elimination *job, int64_t first) {
    const block_factors *out = job->out;
    if (out->nest && first % out->nest == 0)
        bring_forward(job, first, first, out->padded, out->nest);
    int64_t end = out->nest ? (first / out->nest + 1) * out->nest : out->padded;
    for (int64_t position = first; position < first + out->block; position += out->run)
        bring_forward(job, first, position, end, out->run);
}

static float entry(const block_factors *a, int64_t i, int64_t j) {
    if (i >= a->size || j >= a->size)
        return i == j;
    return i == j ? a->diagonal[i] : (float)(a->scale * a->matrix[MAX(i, j) * a->size + MIN(i, j)]);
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
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < block; j++)
            job->panel[i * block + j] = entry(out, out->order[first + i], out->order[first + j]);
    float *lower = out->feedback + first * stride, *inverse = job->inverses + first * block;
    matrix_product explained = {rows, block, first, plain(lower, stride), transposed(lower, stride), job->panel, block,
                                -1,   true,  false};
    if (first && !dense_product(job->context, explained))
        return false;
    memcpy(out->blocks + first * block, job->panel, block * block * sizeof(float));
    out->definite = invert_factor(job->panel, block, inverse);
    if (!out->definite)
        return true;
    matrix_product solved = {
        rows, block, block, plain(job->panel, block), transposed(inverse, block), lower + first, .c_stride = stride};
    if (!dense_product(job->context, solved))
        return false;
    for (int64_t i = block; i < rows; i++)
        for (int64_t j = first; j < first + block; j++)
            job->unexplained[first + i] -= lower[i * stride + j] * lower[i * stride + j];
    return true;
}

/* Divides each column of blocks by its diagonal block. */
static bool make_unit_triangular(elimination *job) {
    const block_factors *out = job->out;
    int64_t block = out->block;
    for (int64_t first = 0; first < out->padded; first += block) {
        int64_t rows = out->padded - first;
        float *corner = out->feedback + first * out->stride + first;
        for (int64_t i = 0; i < rows; i++)
            memcpy(job->panel + i * block, corner + i * out->stride, block * sizeof(float));
        operand inverse = plain(job->inverses + first * block, block);
        matrix_product divided = {
            rows, block, block, plain(job->panel, block), inverse, corner, .c_stride = out->stride};
        if (!dense_product(job->context, divided))
            return false;
    }
    return true;
}

static void reverse(block_factors *out) {
    int64_t last = out->padded - 1, block_floats = out->padded * out->block;
    for (int64_t i = 0; i < out->padded / 2; i++) {
        SWAP(int64_t, out->order[i], out->order[last - i]);
        float *a = out->feedback + i * out->stride, *b = out->feedback + (last - i) * out->stride;
        for (int64_t j = 0; j <= last; j++)
            SWAP(float, a[j], b[last - j]);
    }
    for (int64_t i = 0; i < block_floats / 2; i++)
        SWAP(float, out->blocks[i], out->blocks[block_floats - 1 - i]);
}

bool cholesky_by_blocks(snug_context *context, block_factors *factors) {
    pool memory = {.context = context};
    int64_t padded = factors->padded;
    elimination job = {context, factors, POOL_ARRAY(&memory, double, padded),
                       POOL_ARRAY(&memory, float, padded * factors->block),
                       POOL_ARRAY(&memory, float, padded * factors->block)};
    bool ok = !memory.failed;
    for (int64_t i = 0; ok && i < padded; i++) {
        int64_t index = factors->order[i] = padded - 1 - i;
        job.unexplained[i] = index < factors->size ? factors->diagonal[index] : -INFINITY;
    }
    factors->definite = true;
    for (int64_t first = 0; ok && factors->definite && first < padded; first += factors->block) {
        choose_block(&job, first);
        ok = eliminate_block(&job, first);
    }
    if (ok && factors->definite && (ok = make_unit_triangular(&job)))
        reverse(factors);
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
                                            rows + end - block, padded, -1, true, false});
    for (int64_t first = 0; ok && first < padded; first += block) {
        const float *inverse = job->inverses + first * block;
        matrix_product halfway = {
            count, block, block, plain(rows + first, padded), transposed(inverse, block), panel, .c_stride = block};
        matrix_product divided = {
            count, block, block, plain(panel, block), plain(inverse, block), rows + first, .c_stride = padded};
        matrix_product passed = {
            count, block, first, plain(rows, padded), plain(a->feedback + first, a->stride), rows + first, padded,
            -1,    true,  false};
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
