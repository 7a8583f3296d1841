/* How much search each effort buys. */
#pragma once

#include "rounding/feedback.h"

typedef struct {
    float tries; /* times the type's own number */
    int more_refits;
    int unit_tries; /* for a super-block */
    int polishes;
} search_plan;

/* For `count` rows with these weights under G, whose mean over the matrix is 1: heavy rows get a step more than
 * `effort`, and light ones a step less. `weights` may be NULL. */
search_plan search_plan_of(rounding_effort effort, const block_encoder *encoder, int64_t columns, const float *weights,
                           int64_t count);
/* Early polishes of many also take moves that lose a little, which leads out of shallow minima. */
float polish_eagerness(search_plan plan, int turn);
