/* One side of the curvature from inside: the order of rounding, and what each error passes on to later weights. */
#pragma once

#include "kernel/quick.h"
#include "rounding/rounding.h"
#include "types/encoders/encoder.h"

/* What the order within a block keeps together: nothing, spans of 16, or also the groups of 8 and 4 of code books. */
typedef enum { SPANS_OF_32, SPANS_OF_16, GROUPS, METRIC_KINDS } metric_kind;

/* Places count along `order`. Over columns it keeps blocks whole, and super-blocks too where rows hold whole ones. */
struct feedback {
    pool memory;
    int64_t size;
    double scale;    /* the curvature is this times what is stored here */
    float damping;   /* as used: A is (A + damping · diag A) / (1 + damping), and a little more on the diagonal */
    float *diagonal; /* by index, undamped */
    int64_t *order;  /* the index at each place */
    /* [from][to]: the share of an error that passes to a place in a later block of columns or strip of rows. Padded to
     * whole strips. NULL where only the diagonal is known or of use. */
    float *passed;
    int64_t stride;
    product_precision precision;         /* that products with `passed` need */
    quick_matrix received;               /* over columns: `passed` by `to`, from all earlier super-blocks */
    float *weights;                      /* at each place: the curvature that later strips or blocks cannot undo */
    block_metric *metrics[METRIC_KINDS]; /* over columns, for each block in order */
};
