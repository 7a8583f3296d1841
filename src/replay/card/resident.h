/* A tap whose vectors stay on the device. The observer weighs each vector, and the device sums them. */
#pragma once

#include "kernel/rows.h"
#include "replay/replay.h"

/* `vector` is below the tap's count. These two need a job with gradients. */
float resident_gradient_square(const tap *seen, int weight, int64_t vector);
void resident_raise_peaks(const tap *seen, activation_peaks *peaks);

typedef enum {
    SUM_OF_PRODUCTS, /* (scale · v)(scale · v)ᵀ, as by device_add_gram */
    SUM_OF_SQUARES,  /* scale · v², element by element */
    /* The same of what rounding to 8 bits loses, in blocks of 32 and of 256. */
    SUM_OF_LOSSES_IN_32,
    SUM_OF_LOSSES_IN_256,
    SUM_KINDS
} resident_sum;

enum { OF_INPUTS = -1 };

/* Adds a vector to `sum`, once all the rows that passed together have been shown. `which` is OF_INPUTS, or the weight
 * whose gradients are meant. A failure ends the job then. */
void resident_add(const tap *seen, int which, int64_t vector, resident_sum kind, float scale, float *sum);
