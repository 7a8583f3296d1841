/* Rounding a whole matrix, tile by tile, for round_matrix and rounding_costs.
 *
 * With the error E = W - Q, and N and F the feedback over rows and over columns, the cost is a sum over blocks of the
 * squares of (I + N)ᵀ E (I + F). So each block aims at W + NᵀE + X F, where X = E + NᵀE and both products need only
 * what is already rounded (YAQA: Tseng, Sun and De Sa, 2025). */
#pragma once

#include "rounding/feedback.h"

enum { TILE_ROWS = 64, TILE_COLUMNS = SUPER_BLOCK_COLUMNS };

typedef struct {
    snug_context *context;
    tensor_type type;
    const block_encoder *encoder;
    const float *weights;
    int64_t rows, columns;
    const int64_t *row_order;     /* the row of `weights` at each place */
    const feedback *over_columns; /* never NULL */
    const feedback *over_rows;    /* NULL where rows pass nothing on */
    const float *row_weights;     /* at each place, falling, with a mean of 1; NULL: all get the same effort */
    rounding_effort effort;
    uint8_t *bytes;    /* NULL: only the costs are wanted, and nothing is polished */
    double *row_costs; /* at each place, added to: e H eᵀ, unscaled. May be NULL. */
} matrix_rounding;

bool round_tiles(const matrix_rounding *job);

/* For polishing a band of rows that is rounded already. */
typedef struct {
    const quick_matrix
        *curvature;       /* the damped H, whole, in the order of rounding and with the stride of its feedback */
    int64_t rows;         /* whole strips */
    stored_block *blocks; /* [strip][block of columns] */
    float *errors;        /* [column][TILE_ROWS] */
    const quick_matrix *quick_errors; /* the same, by rows */
} rounded_band;

typedef struct {
    float gradients[TILE_COLUMNS][TILE_ROWS];
    strip changes[TILE_COLUMNS];
} polish_space;

/* Multiplies the factors out again, so that only matrices that are polished pay for the memory. */
bool restore_curvature(pool *memory, const feedback *columns, quick_matrix *out);
/* One polish, which keeps the errors up to date. */
bool polish_band(const matrix_rounding *job, const level_grid *grid, const rounded_band *band, float eagerness,
                 polish_space *space);
