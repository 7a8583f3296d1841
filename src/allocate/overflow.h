/* Keeps tensors off the types whose kernels their activations would overflow. types/overflow.h knows the kernels. */
#pragma once

#include "allocate/plan.h"

/* Fills in each menu's peaks, and strikes out the types that are less safe than others. Refuses a menu whose types all
 * overflow on a CPU. Ranks call it together, once the curvature is measured. */
bool plan_avoid_overflow(snug_context *context, plan *choices, const model_curvature *curvature);

/* The risks that a tensor's chosen type still runs: [{tensor, type, backend, quantity, peak, exceeds}], one for each
 * back end. `exceeds` is false where only the headroom is lacking, and `peak` is null where it was not measured. */
json_t *plan_describe_overflows(const plan *choices, size_t tensor);
/* Warns of each back end on which a chosen type is known to overflow. */
void plan_note_overflows(snug_context *context, const plan *choices);
