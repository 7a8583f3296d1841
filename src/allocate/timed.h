/* Allocation that minds how long the file takes over a token. */
#pragma once

#include "allocate/plan.h"
#include "pace/pace.h"

typedef struct {
    const pace_model *pace;
    processor cpu;
    token_time prices;        /* KLD worth giving up to save a picosecond */
    const token_time *limits; /* on the whole file; may be NULL */
} time_terms;

/* As plan_allocate. `terms` may be NULL. */
bool plan_allocate_timed(snug_context *context, plan *choices, uint64_t bytes, const machine_budget *machine,
                         const time_terms *terms, bool *fits);
token_time plan_time(const plan *choices, const pace_model *pace, processor cpu);
