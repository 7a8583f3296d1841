/* The knapsack's solver for many items that each draw on several budgets. */
#pragma once

#include "allocate/knapsack.h"

/* Fills `best` with an option for each item, unless `*cost` is infinite. Costs must not be negative. */
bool branching_solve(snug_context *context, const knapsack_item *items, size_t count,
                     const uint64_t budgets[KNAPSACK_BUDGETS], int *best, double *cost);
