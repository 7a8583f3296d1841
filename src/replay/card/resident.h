/* A tap whose vectors stay on the device. The observer weighs each vector, and the device sums them. */
#pragma once

#include "kernel/rows.h"
#include "replay/replay.h"

/* `which` is this, or the weight whose gradients are meant. `vector` is below the tap's count. */
enum { OF_INPUTS = -1 };

/* These two need a job with gradients. The first gives |v|². */
float resident_square(const tap *seen, int which, int64_t vector);
void resident_raise_peaks(const tap *seen, activation_peaks *peaks);

typedef enum {
    SUM_OF_PRODUCTS, /* (scale · v)(scale · v)ᵀ, as by device_add_gram */
    SUM_OF_SQUARES,  /* scale · v², element by element */
    /* The same of what rounding to 8 bits loses, in blocks of 32 and of 256. */
    SUM_OF_LOSSES_IN_32,
    SUM_OF_LOSSES_IN_256,
    SUM_KINDS
} resident_sum;

/* Adds a vector to `sum`, once all the rows that passed together have been shown. A failure ends the job then. */
void resident_add(const tap *seen, int which, int64_t vector, resident_sum kind, float scale, float *sum);
