/* Kernels over one tile of attention. A tile has a row for each key and a column for each of TILE_QUERIES queries, so
 * each query keeps to one lane, and no sum runs across lanes. */
#pragma once

#include "kernel/simd.h"

enum { TILE_QUERIES = 64, TILE_COLUMN_STEP = 16 };

/* c[rows × columns] (+)= a[rows × depth] · b[depth × columns]. b and c are contiguous. */
typedef struct {
    int64_t rows, columns, depth; /* the columns are a multiple of TILE_COLUMN_STEP */
    const float *a;
    int64_t row_step, depth_step; /* within a */
    const float *b;
    float *c;
    bool accumulate;
} tile_product;

/* to[columns × rows] (+)= scale · from[rows × columns], transposed. */
typedef struct {
    int64_t rows, columns;
    const float *from;
    int64_t from_stride;
    float *to;
    int64_t to_stride;
    float scale;
    bool accumulate;
} tile_transposition;

/* Each query's softmax over the keys so far. */
typedef struct {
    float tops[TILE_QUERIES];   /* the largest score; finite from the start */
    float totals[TILE_QUERIES]; /* of exp(score − top) */
} running_softmax;

typedef struct {
    void (*multiply)(const tile_product *work);
    void (*transpose)(const tile_transposition *work);
    /* scores = cap · tanh(scores), and `slopes` receives the derivative. */
    void (*cap)(float *scores, float *slopes, float cap, int64_t keys);
    /* Takes in more keys: scores = exp(scores − tops), and mixed[features × TILE_QUERIES] follows the raised tops. */
    void (*weigh)(float *scores, int64_t keys, running_softmax *so_far, float *mixed, int64_t features);
    /* scores = exp(scores − log_totals), the probabilities; gradients = probabilities · (gradients − means). */
    void (*weigh_reverse)(float *scores, float *gradients, int64_t keys, const float *log_totals, const float *means);
} attention_kernels;

DECLARE_KERNEL_TABLES(attention_kernels);
