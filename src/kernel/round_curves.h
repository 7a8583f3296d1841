/* Levels that lie on a curve, one for each whole index. */
#pragma once

#include "kernel/round_span.h"

enum { QUAD = 4 };

/* `shift` is added to all of a span's levels. */
static inline floats curve_level(const level_curve *curve, floats index, floats shift) {
    floats level = lanes_all(curve->level[4]);
    UNROLLED
    for (int power = 3; power >= 0; power--)
        level = lanes_fma(level, index, lanes_all(curve->level[power]));
    return lanes_round(level) + shift;
}

typedef struct {
    floats index, level;
} curve_point;

/* `x`, less the shift, is within the levels. */
static inline curve_point nearest_on_curve(const level_curve *curve, floats x, floats shift) {
    floats plain = x - shift, slope = lanes_fma(plain, lanes_all(curve->index[3]), lanes_all(curve->index[1]));
    slope = lanes_fma(lanes_abs(plain), lanes_all(curve->index[2]), slope);
    floats index = lanes_round(lanes_fma(plain, slope, lanes_all(curve->index[0] - 0.5F)));
    index = lanes_min(lanes_max(index, lanes_all(0)), lanes_all(curve->last_index - 1));
    floats below = curve_level(curve, index, shift), above = curve_level(curve, index + 1, shift);
    ints up = x + x > below + above;
    return (curve_point){lanes_select(up, index + 1, index), lanes_select(up, above, below)};
}

/* The columns of a quad are 2 q and 2 q + 1, in each half of the block. */
static inline int quad_column(int quad, int member) {
    return 2 * quad + member % 2 + member / 2 * (BLOCK_COLUMNS / 2);
}

/* A mask of the indexes, below 16, that have an odd number of ones. */
static inline ints has_odd_ones(floats index) {
    return -((((ints){0} + 0x6996) >> (__builtin_convertvector(index, ints) & 15)) & 1);
}

/* The levels nearest to `wanted` whose four indexes have an even number of ones in all. */
static inline void nearest_even_quad(const level_grid *grid, const floats *wanted, const float *weights, floats shift,
                                     floats *levels) {
    floats least = lanes_all(INFINITY), replacement = {0}, replaced = {0};
    ints odd = {0};
    for (int j = 0; j < QUAD; j++) {
        floats within = bounded(wanted[j] - shift, grid->lowest, grid->highest) + shift;
        curve_point nearest = nearest_on_curve(grid->curve, within, shift);
        ints own = has_odd_ones(nearest.index);
        odd ^= own;
        levels[j] = nearest.level;
        /* No three indexes in a row are alike. */
        for (int side = -1; side <= 1; side += 2) {
            floats next = nearest.index + (float)side;
            next = lanes_select(has_odd_ones(next) == own, next + (float)side, next);
            floats level = curve_level(grid->curve, next, shift);
            floats loss = weights[j] * (level - nearest.level) * (level + nearest.level - 2 * wanted[j]);
            ints better = (loss < least) & (next >= 0.0F) & (next <= grid->curve->last_index);
            least = lanes_select(better, loss, least);
            replacement = lanes_select(better, level, replacement);
            replaced = lanes_select(better, lanes_all((float)j), replaced);
        }
    }
    for (int j = 0; j < QUAD; j++)
        levels[j] = lanes_select(odd & (replaced == (float)j), replacement, levels[j]);
}

/* Mends the quads of tries that were rounded freely. */
static inline void make_quads_even(span_search *search, const attempt *tries) {
    const block_metric *metric = search->metric;
    int places[BLOCK_COLUMNS];
    for (int place = 0; place < BLOCK_COLUMNS; place++)
        places[metric->order[place]] = place;
    for (int k = 0; k < SLOTS; k++) {
        floats inverse = inverse_or_zero(tries[k].scale), wanted[QUAD], levels[QUAD];
        for (int quad = 0; quad < BLOCK_COLUMNS / QUAD; quad++) {
            float weights[QUAD];
            for (int j = 0; j < QUAD; j++) {
                int place = places[quad_column(quad, j)];
                floats left = search->aims[place] * inverse - search->fed_levels[place][k];
                wanted[j] = search->levels[place][k] + bounded(left, -1e4F, 1e4F);
                weights[j] = metric->pivots[place];
            }
            nearest_even_quad(search->grid, wanted, weights, tries[k].shift, levels);
            for (int j = 0; j < QUAD; j++)
                search->levels[places[quad_column(quad, j)]][k] = levels[j];
        }
    }
    for (int j = 0; j < BLOCK_COLUMNS; j++) {
        floats fed[SLOTS];
        memcpy(fed, search->levels[j], sizeof fed);
        for (int i = 0, end = metric->coupled ? j : 0; i < end; i++) {
            UNROLLED
            for (int k = 0; k < SLOTS; k++)
                fed[k] = lanes_fma(search->levels[i][k], lanes_all(metric->feedback[j][i]), fed[k]);
        }
        memcpy(search->fed_levels[j], fed, sizeof fed);
    }
}
