/* Some of the scored positions, grouped by document. */
#pragma once

#include "measure/bootstrap.h"
#include "measure/score.h"

/* Zero means no condition. */
typedef struct {
    const char *domain, *document;
    int64_t first, end;  /* positions in the row */
    double above, up_to; /* the reference's confidence */
} slice_filter;

typedef struct {
    pool memory;
    const scores *scored;
    slice_filter filter;
    int64_t positions;
    size_t rows, documents;
    cluster *clusters;    /* [documents], in the order of their first rows */
    cluster **cluster_of; /* for each scored row; NULL where it has no position here */
} slice;

typedef double position_value(const position_score *at);

/* The sums start at zero. Call slice_close whatever the outcome. */
bool slice_open(snug_context *context, const scores *scored, slice_filter filter, slice *out);
void slice_close(slice *part);

void slice_clear_sums(slice *part);
/* `from` covers the same positions as the slice's own scores. */
void slice_add_sums(slice *part, const scores *from, position_value *value, double weight);
/* Of the sums, over the positions. */
double slice_mean(const slice *part);
/* values[positions] */
void slice_values(const slice *part, position_value *value, double *values);
