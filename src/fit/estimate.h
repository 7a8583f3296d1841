/* What a fit will take, from the model's header and the lengths of the rows. */
#pragma once

#include "fit/ranks.h"

/* As the result's `seconds` names them. */
typedef enum { PHASE_PREPARING, PHASE_CALIBRATING, PHASE_PRICING, PHASE_ROUNDING_AND_PROOF, PHASE_COUNT } fit_phase;

typedef struct {
    const fit_inputs *inputs;
    const curvature_provider *provider; /* sketched */
    const plan *choices;
    curvature_needs calibration; /* zeros with an importance matrix */
    replay_needs remaking, proof;
    corrector correction; /* its figures alone */

    double seconds[PHASE_COUNT];
    double measuring_seconds;      /* the part of calibration in which checkpoints are saved */
    uint64_t memory, least_memory; /* of the whole process */
    uint64_t least_beside;         /* of the work, beside what the process holds now */
    uint64_t work, outputs;        /* on disk */
} fit_forecast;

/* As if no work were done yet. Each rank may ask alone. It marks in the plan what will be corrected. */
bool estimate_make(pool *memory, const fit_inputs *inputs, const curvature_provider *provider, plan *choices,
                   fit_forecast *out);
/* The part of that which fills in `seconds`. */
bool estimate_time(fit_forecast *self);
/* How often all tensors are rounded. */
int estimate_roundings(const fit_inputs *inputs);

void estimate_announce(const fit_forecast *self);
/* Sets `estimate`. */
bool estimate_describe(const fit_forecast *self, json_t *result);
bool estimate_require_memory(const fit_forecast *self);
/* Once the work folder is open, for what is left to do. */
bool estimate_require_disk(const fit_forecast *self, const journal *kept);
