/* A site's running sums, from its first tap to the curvature that is stored. Private to the curvature files. */
#pragma once

#include "curvature/input.h"

/* A seed is the gradient that starts the backward pass. This is one thread's room for it,
 * and what its last row says about the head itself. */
typedef struct {
    float *logits, *decoded;
    float *row_weights;   /* [vocabulary]: Σ p (1 - p) over the positions, times the logits' scale squared */
    float *token_weights; /* [length]: 1 - Σ p² */
    float *masses;        /* of stretches of the vocabulary */
} seed_room;

uint64_t seed_room_bytes(const model_head *head, int64_t longest_row);
bool seed_room_make(pool *memory, const model_head *head, int64_t longest_row, seed_room *room);
/* Adds to gradient[length × width], from FIRST_USEFUL_POSITION on, random vectors whose covariance is the Fisher
 * information of the hidden states. */
bool seed_gradients(snug_context *context, const model_head *head, const float *hidden, int64_t length, uint64_t seed,
                    seed_room *room, float *gradient);

typedef struct {
    pool memory;
    const tap_site *site;
    input_sums input;
    site_moments moments;
    double *weight_sums, *weight_squares; /* for each matrix, of its tokens' weights in H */
    int32_t *lookups;                     /* how often each row of a table was read */
} site_sums;

/* A site that belongs to no group, as a router's, has this shape. It sums only what an importance matrix needs. */
static inline input_sums bare_input_shape(const tap_site *site) {
    return (input_sums){.site = site};
}

/* What a site's sums hold in memory, and what its own file takes. */
uint64_t site_sums_bytes(const input_sums *shape, int64_t model_width);
uint64_t site_file_bytes(const input_sums *shape, int64_t model_width);

bool site_sums_start(snug_context *context, input_sums shape, int64_t model_width, site_sums *out);
/* `head` is what the seed left for this tap's row. */
bool site_sums_add(site_sums *sums, const tap *seen, const seed_room *head);
/* Writes whichever of the site's files the folder lacks, as means over `tokens` calibration tokens. Spoils the sums. */
bool site_sums_store(site_sums *sums, int64_t tokens, const char *folder);
