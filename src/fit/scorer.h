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

/* A file that has run on all the held-out rows, and waits to be scored together with others. Not for ranks. */
typedef struct {
    model_file written;
    side *states;
    double routing_changed;
} finished_run;

/* How many such files the memory holds, with the original remembered. */
bool scorer_count_room(scorer *self, size_t *count);
/* Call finished_run_close whatever the outcome. */
bool scorer_run(scorer *self, const char *path, finished_run *out);
/* Makes it the file that was scored last. */
bool scorer_turn_to(scorer *self, const finished_run *run);
void finished_run_close(finished_run *run);

/* Asks libllama about the file that was scored last. */
bool scorer_confirm(scorer *self, const char *path, const scores *scored, confirmation *out);
void scorer_close(scorer *self);
