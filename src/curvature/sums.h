/* A site's running sums, from its first tap to the curvature that is stored. Private to the curvature files. */
#pragma once

#include "curvature/file.h"
#include "curvature/seed.h"

typedef struct {
    pool memory;
    const tap_site *site;
    site_moments moments;
    double *weight_sums, *weight_squares; /* for each matrix, of its tokens' weights in H */
    int32_t *lookups;                     /* how often each row of a table was read */
} site_sums;

bool site_sums_start(snug_context *context, const tap_site *site, int64_t model_width, site_sums *out);
/* `head` is what the seed left for this tap's row. */
bool site_sums_add(site_sums *sums, const tap *seen, const seed_room *head);
/* Turns the sums into means over `tokens` calibration tokens. */
bool site_sums_finish(site_sums *sums, int64_t tokens);
