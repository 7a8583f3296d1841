/* Scoring files against the original on the held-out rows. The original runs once, and is remembered. */
#pragma once

#include "fit/inputs.h"
#include "measure/confirmation.h"

/* Start with the first three set and the rest zeroed. */
typedef struct {
    pool memory;
    const fit_inputs *inputs;
    bool shares_rows; /* with other ranks, so it remembers only those that it is asked for, and not all at once */
    side *reference;
    digest remembered; /* names the rows that `reference` holds */
    route_log routes, reference_routes;
    row_peak *peaks;        /* of the file scored last */
    double routing_changed; /* by that file; NaN without experts */
    double confirming_seconds;
} scorer;

/* Of the original on the held-out rows. */
uint64_t scorer_hidden_state_bytes(const scorer *self);
/* How a model may run on the held-out rows within the memory that is left. */
bool scorer_arithmetic(scorer *self, model_arithmetic *how);
/* All ranks call it: each scores its own rows, and the leader gets all scores. */
bool scorer_score(scorer *self, pool *memory, const char *path, const score_request *request, scores *out);
/* Asks libllama about the file that was scored last. */
bool scorer_confirm(scorer *self, const char *path, const scores *scored, confirmation *out);
void scorer_close(scorer *self);
