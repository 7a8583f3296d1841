/* Polishing: coordinate descent over a band of rows that is rounded already.
 *
 * Feedback lets later weights make up for earlier ones. A polish lets each level, and each scale, answer to all the
 * others: it moves down the gradient E H of its row's cost. Rows must stand alone: the lanes of a strip move at once,
 * and under a full G they overshoot together. */
#pragma once

#include "rounding/tile.h"

typedef struct {
    float *values; /* the damped H, whole, in the order of rounding */
    int64_t stride;
} whole_curvature;

typedef struct {
    whole_curvature curvature;
    int64_t rows;         /* whole strips */
    stored_block *blocks; /* [strip][block of columns] */
    float *errors;        /* [column][TILE_ROWS] */
} rounded_band;

typedef struct {
    float gradients[TILE_COLUMNS][TILE_ROWS];
    strip changes[TILE_COLUMNS];
} polish_space;

/* Multiplies the factors out again, so that only matrices that are polished pay for the memory. */
bool restore_curvature(pool *memory, const feedback *columns, whole_curvature *out);
/* One polish, which keeps the errors up to date. */
bool polish_band(const matrix_rounding *job, const level_grid *grid, const rounded_band *band, float eagerness,
                 polish_space *space);
