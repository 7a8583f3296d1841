/* The vector twins of ../attention.c. */
#include "kernel/attention.h"

#include "kernel/simd/vector.h"

/* As many sums as stay in registers. AVX2 has half as many of those. */
enum { MOST_ROWS = 6, MOST_VECTORS = LANES == 8 ? 2 : 4 };

/* Inlined with constant `rows` and `vectors`, so that its short loops unroll. */
static inline __attribute__((always_inline)) void multiply_patch(const tile_product *work, int64_t row, int64_t column,
                                                                 int rows, int vectors) {
    const float *a = work->a + row * work->row_step, *b = work->b + column;
    int64_t columns = work->columns, row_step = work->row_step, depth_step = work->depth_step;
    float *c = work->c + row * columns + column;
    floats sums[MOST_ROWS][MOST_VECTORS] = {0};
    for (int64_t left = work->depth; left > 0; left--, a += depth_step, b += columns) {
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
#pragma GCC unroll 4
            for (int j = 0; j < vectors; j++)
                sums[i][j] = lanes_fma(lanes_all(a[i * row_step]), lanes_load(b + j * LANES), sums[i][j]);
        }
    }
    bool accumulate = work->accumulate;
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) {
            float *at = c + i * columns + j * LANES;
            lanes_store(at, accumulate ? lanes_load(at) + sums[i][j] : sums[i][j]);
        }
    }
}

static inline __attribute__((always_inline)) void multiply_columns(const tile_product *work, int64_t column,
                                                                   int vectors) {
    int64_t row = 0;
    for (; row + MOST_ROWS <= work->rows && work->rows - row != 8; row += MOST_ROWS)
        multiply_patch(work, row, column, MOST_ROWS, vectors);
    for (; row + 4 <= work->rows; row += 4)
        multiply_patch(work, row, column, 4, vectors);
    for (; row < work->rows; row++)
        multiply_patch(work, row, column, 1, vectors);
}

static void multiply(const tile_product *work) {
    int64_t column = 0;
    for (; column + MOST_VECTORS * LANES <= work->columns; column += MOST_VECTORS * LANES)
        multiply_columns(work, column, MOST_VECTORS);
    for (; column < work->columns; column += LANES)
        multiply_columns(work, column, 1);
}

typedef float four __attribute__((vector_size(4 * sizeof(float))));

static inline void interleave(four *rows) {
    four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = (four){a[0], c[0], a[1], c[1]};
    rows[1] = (four){a[2], c[2], a[3], c[3]};
    rows[2] = (four){b[0], d[0], b[1], d[1]};
    rows[3] = (four){b[2], d[2], b[3], d[3]};
}

static inline void transpose_square(tile_transposition work, int64_t row, int64_t column) {
    four square[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        memcpy(&square[i], work.from + (row + i) * work.from_stride + column, sizeof(four));
    interleave(square);
    interleave(square);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        float *to = work.to + (column + i) * work.to_stride + row;
        four sum = {0};
        if (work.accumulate)
            memcpy(&sum, to, sizeof sum);
        sum += work.scale * square[i];
        memcpy(to, &sum, sizeof sum);
    }
}

/* A cache line's worth of rows at a time, since strides of a power of two leave few lines in the cache. */
static void transpose(const tile_transposition *whole) {
    tile_transposition work = *whole;
    if (work.rows % 4 || work.columns % 4) {
        attention_kernels_scalar.transpose(whole);
        return;
    }
    for (int64_t first = 0; first < work.rows; first += 16)
        for (int64_t column = 0; column < work.columns; column += 4)
            for (int64_t row = first; row < MIN(first + 16, work.rows); row += 4)
                transpose_square(work, row, column);
}

/* Near zero, where the quotient would cancel, Taylor's series takes over. */
static inline floats lanes_tanh(floats x) {
    floats square = x * x;
    floats series = lanes_fma(square, lanes_all(62.0F / 2835), lanes_all(-17.0F / 315));
    series = lanes_fma(series, square, lanes_all(2.0F / 15));
    series = lanes_fma(series, square, lanes_all(-1.0F / 3));
    return lanes_select(square < 0.09F, lanes_fma(series, square * x, x), 1 - 2 / (lanes_exp(2 * x) + 1));
}

static void cap_scores(float *scores, float *slopes, float cap, int64_t keys) {
    for (int64_t i = 0; i < keys * TILE_QUERIES; i += LANES) {
        floats bent = lanes_tanh(lanes_load(scores + i));
        lanes_store(scores + i, cap * bent);
        lanes_store(slopes + i, cap * (1 - bent * bent));
    }
}

static void weigh(float *scores, int64_t keys, running_softmax *so_far, float *mixed, int64_t features) {
    for (int query = 0; query < TILE_QUERIES; query += LANES) {
        floats before = lanes_load(so_far->tops + query), top = before, total = {0};
        for (int64_t i = query; i < keys * TILE_QUERIES; i += TILE_QUERIES)
            top = lanes_max(top, lanes_load(scores + i));
        for (int64_t i = query; i < keys * TILE_QUERIES; i += TILE_QUERIES) {
            floats weight = lanes_exp(lanes_load(scores + i) - top);
            lanes_store(scores + i, weight);
            total += weight;
        }
        floats shrink = lanes_exp(before - top);
        /* Late in a row the tops seldom rise. */
        if (lanes_largest(top - before) != 0)
            for (int64_t i = query; i < features * TILE_QUERIES; i += TILE_QUERIES)
                lanes_store(mixed + i, lanes_load(mixed + i) * shrink);
        lanes_store(so_far->tops + query, top);
        lanes_store(so_far->totals + query, lanes_fma(lanes_load(so_far->totals + query), shrink, total));
    }
}

static void weigh_reverse(float *scores, float *gradients, int64_t keys, const float *log_totals, const float *means) {
    for (int query = 0; query < TILE_QUERIES; query += LANES) {
        floats log_total = lanes_load(log_totals + query), mean = lanes_load(means + query);
        for (int64_t i = query; i < keys * TILE_QUERIES; i += TILE_QUERIES) {
            floats probability = lanes_exp(lanes_load(scores + i) - log_total);
            lanes_store(scores + i, probability);
            lanes_store(gradients + i, probability * (lanes_load(gradients + i) - mean));
        }
    }
}

SIMD_TABLE(attention_kernels) = {multiply, transpose, cap_scores, weigh, weigh_reverse};
