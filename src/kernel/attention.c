#include "kernel/attention.h"

#include <math.h>

static void multiply(const tile_product *work) {
    for (int64_t row = 0; row < work->rows; row++) {
        float *c = work->c + row * work->columns;
        for (int64_t column = 0; !work->accumulate && column < work->columns; column++)
            c[column] = 0;
        for (int64_t k = 0; k < work->depth; k++) {
            float a = work->a[row * work->row_step + k * work->depth_step];
            for (int64_t column = 0; column < work->columns; column++)
                c[column] += a * work->b[k * work->columns + column];
        }
    }
}

static void transpose(const tile_transposition *work) {
    for (int64_t row = 0; row < work->rows; row++) {
        for (int64_t column = 0; column < work->columns; column++) {
            float *to = work->to + column * work->to_stride + row;
            *to = (work->accumulate ? *to : 0) + work->scale * work->from[row * work->from_stride + column];
        }
    }
}

static void cap_scores(float *scores, float *slopes, float cap, int64_t keys) {
    for (int64_t i = 0; i < keys * TILE_QUERIES; i++) {
        float bent = tanhf(scores[i]);
        scores[i] = cap * bent;
        slopes[i] = cap * (1 - bent * bent);
    }
}

static void weigh(float *scores, int64_t keys, running_softmax *so_far, float *mixed, int64_t features) {
    for (int query = 0; query < TILE_QUERIES; query++) {
        float top = so_far->tops[query], total = 0;
        for (int64_t i = query; i < keys * TILE_QUERIES; i += TILE_QUERIES)
            top = fmaxf(top, scores[i]);
        for (int64_t i = query; i < keys * TILE_QUERIES; i += TILE_QUERIES)
            total += scores[i] = expf(scores[i] - top);
        float shrink = expf(so_far->tops[query] - top);
        for (int64_t i = query; i < features * TILE_QUERIES; i += TILE_QUERIES)
            mixed[i] *= shrink;
        so_far->tops[query] = top;
        so_far->totals[query] = so_far->totals[query] * shrink + total;
    }
}

static void weigh_reverse(float *scores, float *gradients, int64_t keys, const float *log_totals, const float *means) {
    for (int64_t i = 0; i < keys * TILE_QUERIES; i++) {
        scores[i] = expf(scores[i] - log_totals[i % TILE_QUERIES]);
        gradients[i] = scores[i] * (gradients[i] - means[i % TILE_QUERIES]);
    }
}

const attention_kernels attention_kernels_scalar = {multiply, transpose, cap_scores, weigh, weigh_reverse};
