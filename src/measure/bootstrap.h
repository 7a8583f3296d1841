/* 95% intervals for a mean over positions, by resampling whole clusters of them (documents). */
#pragma once

#include "base/context.h"

enum { BOOTSTRAP_MIN_CLUSTERS = 10, BOOTSTRAP_DEFAULT_SEED = 1 };

typedef struct {
    double sum, count; /* of its values; count is above 0 */
} cluster;

/* With too few clusters, `low` and `high` are NaN. */
typedef struct {
    double mean, low, high;
} interval;

/* For Σ sum / Σ count. One seed draws the same clusters for every statistic, whatever the number of threads. */
bool bootstrap_mean(snug_context *context, const cluster *clusters, size_t count, uint64_t seed, interval *out);
/* What bootstrap_mean does with this many clusters: "studentized" or "percentile", and how many times. */
const char *bootstrap_method(size_t count);
int64_t bootstrap_resamples(size_t count);
