/* The statistics of all scored positions and of their slices, and the JSON that docs/compare.md describes. In JSON, a
 * value that is not finite is null. So is an interval over too few documents, and `resampling.note` then says so. */
#pragma once

#include "base/result.h"
#include "measure/statistics.h"

typedef struct {
    const evidence *seen;
    summary_request request;
    slice_statistics
        *slices; /* all positions; then each domain, band of positions and band of confidence that has any */
    size_t count;
} score_summary;

/* `near_tie` is a rule's margin, or NaN where there is no rule. */
bool summary_make(pool *memory, const evidence *seen, const summary_request *request, double near_tie,
                  score_summary *out);
/* NULL if it has no rows. */
const slice_statistics *summary_find_domain(const score_summary *pooled, const char *domain);
json_t *summary_to_json(snug_context *context, const score_summary *pooled);
/* Both steps, for running text. */
json_t *summary_json(snug_context *context, const scores *scored, const summary_request *request);

typedef struct {
    interval kld; /* the first's minus the second's */
    int64_t rows_first_wins, rows_second_wins;
} kld_difference;

/* Both cover the same positions. */
bool summary_difference(snug_context *context, const scores *first, const scores *second, uint64_t seed,
                        kld_difference *out);
bool interval_is_known(interval found);
/* [low, high], or null where there is none. */
json_t *interval_json(interval found);
