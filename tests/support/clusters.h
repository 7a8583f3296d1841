/* Made-up documents with a known mean divergence, for checking how often an interval covers it. */
#pragma once

#include "base/random.h"
#include "measure/bootstrap.h"

/* Documents of 100 to 1,000 positions. Their levels are log-normal with the given spread, and a level's noise falls
 * with the document's length. Over all positions the mean is 1. */
static inline void clusters_simulate(uint64_t *random, double spread, cluster *out, size_t count) {
    for (size_t i = 0; i < count; i++) {
        double positions = 100 + (double)random_below(random, 901);
        double variance = spread * spread + 9 / positions;
        out[i] = (cluster){positions * exp(sqrt(variance) * random_normal(random) - variance / 2), positions};
    }
}
