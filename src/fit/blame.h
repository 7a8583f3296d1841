/* Which tensors of a written file cost far more than they were predicted to. Each is found by experiment: the original
 * runs on calibration rows with just some of the file's tensors in it. */
#pragma once

#include "allocate/plan.h"
#include "allocate/prober.h"

/* Tensors in a run of `blame.order`, and what they cost together. */
typedef struct {
    size_t first, count;
    double predicted, measured;
} suspects;

enum { BLAME_MOST_FOUND = 8 };

typedef struct {
    prober *probe;
    const plan *choices;
    size_t *order; /* the tensors that the file changes, by kind and then by layer, since faults run in kinds */
    suspects all;
    suspects found[BLAME_MOST_FOUND];
    size_t found_count;
} blame;

/* Measures `all`, for the file that holds the plan's choices. */
bool blame_start(pool *memory, prober *probe, const plan *choices, const model_file *written, blame *out);
bool suspects_exceed_prediction(suspects set);
/* What they cost beyond their prediction; 0 within the factor that is tolerated. */
double suspects_excess(suspects set);
/* Fills in `found`. Where no part stands out, it holds `all`. */
bool blame_find(blame *self, const model_file *written);
/* Sets `predicted` and `measured`. The second is infinite if the tensors give NaN. */
bool blame_measure(const blame *self, const model_file *written, suspects *set);
