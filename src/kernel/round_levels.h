/* Rounding a span column by column, for the types in which each weight has a level of its own. */
#pragma once

#include "kernel/round_curves.h"

/* One fitted curve finds the index to within 0.04 of a step, and another, once rounded, gives its level exactly. */
static inline floats nearest_iq4(floats x) {
    floats slope = lanes_fma(x, lanes_all(-7.592008e-6F),
                             lanes_fma(lanes_abs(x), lanes_all(-2.356882e-4F), lanes_all(9.009565e-2F)));
    floats index = lanes_round(lanes_fma(x, slope, lanes_all(7.894044F)));
    floats level = lanes_fma(index, lanes_all(1.586046e-3F), lanes_all(3.108632e-2F));
    level = lanes_fma(level, index, lanes_all(-1.371926F));
    level = lanes_fma(level, index, lanes_all(24.17382F));
    return lanes_round(lanes_fma(level, index, lanes_all(-126.567F)));
}

/* 0, 1, 2, 3, 4, 6, 8 and 12, of either sign. */
static inline floats nearest_fp4(floats x) {
    floats size = lanes_abs(x);
    floats step = lanes_select(size < 4.0F, lanes_all(1), lanes_select(size < 8.0F, lanes_all(2), lanes_all(4)));
    return lanes_round(x / step) * step;
}

SPECIALISED floats nearest_level(level_kind kind, const level_curve *curve, floats x, floats shift, floats lowest,
                                 floats highest) {
    if (kind == LEVELS_ON_CURVE)
        return nearest_on_curve(curve, lanes_min(lanes_max(x, lowest + shift), highest + shift), shift).level;
    x = lanes_min(lanes_max(x, lowest), highest);
    return kind == LEVELS_IQ4 ? nearest_iq4(x) : kind == LEVELS_FP4 ? nearest_fp4(x) : lanes_round(x);
}

SPECIALISED void round_tries_to(level_kind kind, span_search *search, const attempt *tries) {
    const block_metric *metric = search->metric;
    const level_curve *curve = search->grid->curve;
    floats lowest = lanes_all(search->grid->lowest), highest = lanes_all(search->grid->highest), inverses[SLOTS];
    for (int k = 0; k < SLOTS; k++)
        inverses[k] = inverse_or_zero(tries[k].scale);
    for (int j = 0, span = search->grid->span; j < span; j += 2) {
        const float *to_even = metric->feedback[search->first + j] + search->first;
        const float *to_odd = metric->feedback[search->first + j + 1] + search->first;
        floats even[SLOTS] = {{0}}, odd[SLOTS] = {{0}};
        for (int i = 0, end = metric->coupled ? j : 0; i < end; i++) {
            UNROLLED
            for (int k = 0; k < SLOTS; k++) {
                even[k] = lanes_fma(search->levels[i][k], lanes_all(to_even[i]), even[k]);
                odd[k] = lanes_fma(search->levels[i][k], lanes_all(to_odd[i]), odd[k]);
            }
        }
        UNROLLED
        for (int k = 0; k < SLOTS; k++) {
            floats aim = lanes_fma(tries[k].offset, lanes_all(-search->ones[j]), search->aims[j]);
            floats level =
                nearest_level(kind, curve, lanes_fma(aim, inverses[k], -even[k]), tries[k].shift, lowest, highest);
            search->levels[j][k] = level;
            search->fed_levels[j][k] = level + even[k];
            odd[k] = lanes_fma(level, lanes_all(to_odd[j]), odd[k]);
        }
        UNROLLED
        for (int k = 0; k < SLOTS; k++) {
            floats aim = lanes_fma(tries[k].offset, lanes_all(-search->ones[j + 1]), search->aims[j + 1]);
            floats level =
                nearest_level(kind, curve, lanes_fma(aim, inverses[k], -odd[k]), tries[k].shift, lowest, highest);
            search->levels[j + 1][k] = level;
            search->fed_levels[j + 1][k] = level + odd[k];
        }
    }
}
