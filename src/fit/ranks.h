/* `fit` on several ranks. All calibrate and price. From then on the leader alone chooses types, searches and writes,
 * and shares out the tensors to round and the rows to score. A process alone is a crew of one. */
#pragma once

#include "fit/correct.h"
#include "fit/scorer.h"

/* What every rank works with. */
typedef struct {
    const fit_inputs *inputs;
    const curvature_provider *provider;
    const matrix_rounder *rounder;
    const corrector *corrector;
    scorer *scorer;
    int size;
} fit_crew;

/* Refuses ranks that would not do the same job, and gives all the leader's menus and activations. */
bool fit_join_ranks(pool *memory, const curvature_provider *provider, fit_inputs *inputs, plan *choices,
                    json_t *result);

/* The leader calls these, while the others are in crew_follow. */
bool crew_round_ahead(const fit_crew *self, const rounding_order *orders, size_t count);
bool crew_round(const fit_crew *self, const plan *choices, rounded_tensors *out);
/* Against the original, on held-out rows. */
bool crew_score(const fit_crew *self, pool *memory, output_file *file, score_request request, scores *out);
bool crew_dismiss(const fit_crew *self);

bool crew_follow(const fit_crew *self, plan *choices);
