/* The state of the search over one span, for any number of lanes. The round_*.h files that hold the search are included
 * after simd/vector.h or round_one_lane.h. */
#pragma once

#include "kernel/round.h"

#include <string.h>

#define UNROLLED _Pragma("GCC unroll 8")
#define SPECIALISED static inline __attribute__((always_inline))

enum { SLOTS = 4 };

typedef struct {
    floats scale, offset, shift, cost;
} attempt;

typedef struct {
    const level_grid *grid;
    const block_metric *metric;
    int first; /* the span's place in the metric's order */
    floats scale_unit, offset_unit;
    floats least, greatest, typical; /* of the targets */
    floats aims[BLOCK_COLUMNS];      /* tT */
    float ones[BLOCK_COLUMNS];       /* 1T */
    float ones_weight;
    floats levels[BLOCK_COLUMNS][SLOTS], fed_levels[BLOCK_COLUMNS][SLOTS]; /* l and lT of the running tries */
    attempt best, suggested[SLOTS];
    floats best_levels[BLOCK_COLUMNS];
} span_search;

typedef struct {
    float weights[LONGEST_GROUP][SLOTS];
    floats wanted[LONGEST_GROUP][SLOTS];
} group_aim;

typedef struct {
    floats cost[SLOTS], levels[LONGEST_GROUP][SLOTS];
} group_choice;

/* A NaN becomes `low`. */
static inline floats bounded(floats a, float low, float high) {
    return lanes_min(lanes_select(a > low, a, lanes_all(low)), lanes_all(high));
}

static inline floats inverse_or_zero(floats a) {
    return lanes_select(lanes_abs(a) > 1e-30F, 1 / a, lanes_all(0));
}
