/* The step between tiles and kernels: one strip of rows across up to a super-block of columns. */
#pragma once

#include "rounding/feedback.h"

enum { PANEL_BLOCKS = SUPER_BLOCK_COLUMNS / BLOCK_COLUMNS };

/* Columns stand in the order of rounding. */
typedef struct {
    const round_kernels *kernels;
    const block_encoder *encoder;
    level_grid grid; /* the type's, with its book and the search that the effort allows */
    int unit_tries;
    const block_units *row_units; /* NULL unless a unit serves a whole row */
    const feedback *over_columns;
    int64_t first, width; /* places along the order */

    strip shifted[SUPER_BLOCK_COLUMNS]; /* the weights, plus what earlier rows pass on */
    strip targets[SUPER_BLOCK_COLUMNS]; /* the same, plus what earlier columns pass on */

    strip errors[SUPER_BLOCK_COLUMNS]; /* shifted - rounded */
    block_outcome outcomes[PANEL_BLOCKS];
    stored_block *blocks;
} strip_rounding;

static inline void strip_add(float *restrict sum, const float *restrict a, const float *restrict b) {
    for (int row = 0; row < STRIP_ROWS; row++)
        sum[row] = a[row] + b[row];
}

static inline void strip_subtract(float *restrict difference, const float *restrict a, const float *restrict b) {
    for (int row = 0; row < STRIP_ROWS; row++)
        difference[row] = a[row] - b[row];
}

/* A row's unit is chosen before any of it is rounded: widen it from zero over each super-block, and then settle it. */
void widen_row_units(const level_grid *grid, const strip *weights, block_units *covering);
void settle_row_units(const block_encoder *encoder, bool are_floats, block_units *units);
void round_strip(strip_rounding *job);
