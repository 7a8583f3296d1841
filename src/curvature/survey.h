/* One pass over a tap's vectors, for all that the sums need to know of them before their products. Strips of columns
 * are shared between the threads. Private to the curvature files. */
#pragma once

#include "kernel/rows.h"

typedef struct {
    const float *vectors;
    int64_t count, width;
    float *squares;        /* [count]: receives each vector's squared length */
    float *column_squares; /* [width]: gains those of the vectors from `first_summed` on. May be NULL */
    int64_t first_summed;
    activation_peaks *peaks; /* are raised. May be NULL */
} survey;

bool survey_vectors(snug_context *context, const survey *wanted);
