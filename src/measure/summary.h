/* Pooling scores into a JSON object of statistics, which docs/compare.md lists:
 *
 *   positions, rows, resampling {unit, count, ...}
 *   kld {mean, ci95, max, p99_9, p99, p95, p90, p75, median, p25, p10, p5, p1, p0_1, min}
 *   dp  {the same, and rms, abs_mean, abs_max}, as fractions
 *   ppl {candidate, reference, ratio, ln_ratio, difference, correlation}
 *   top1, top5, cosine
 *   by_domain {NAME: all of the above}, by_position [], by_confidence []
 *
 * The interval [low, high] of X.mean is X.ci95; that of another mean KEY is KEY_ci95. It is null with too few
 * documents, and `resampling.note` then says so. A value that is not finite is null. */
#pragma once

#include "base/result.h"
#include "measure/bootstrap.h"
#include "measure/score.h"

typedef struct {
    uint64_t seed;  /* usually BOOTSTRAP_DEFAULT_SEED */
    bool intervals; /* a search that needs only point values saves their time */
    bool breakdowns;
} summary_request;

json_t *summary_json(snug_context *context, const scores *scored, const summary_request *request);
/* Of KLD, `first` minus `second`, over the same positions: {mean, ci95, rows_first_wins, rows_second_wins}. */
json_t *summary_difference(snug_context *context, const scores *first, const scores *second, uint64_t seed);
/* [low, high], or null where there is none. */
json_t *interval_json(interval found);
