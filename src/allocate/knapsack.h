/* The multiple-choice knapsack: one option from each item, for the least cost within budgets of bytes or time. */
#pragma once

#include "base/context.h"

enum { KNAPSACK_BUDGETS = 20 };

/* An item may take from one budget, or from several. An infinite cost rules an option out. */
typedef struct {
    uint64_t takes[KNAPSACK_BUDGETS];
    double cost;
} knapsack_option;

typedef struct {
    knapsack_option *options;
    int count;
    int chosen;
} knapsack_item;

/* Sets every `chosen`, and `*cost`, which is infinite if nothing fits. No budget is ever exceeded, and no single change
 * that fits would lower the cost. False only on an error. */
bool knapsack_solve(snug_context *context, knapsack_item *items, size_t count, const uint64_t budgets[KNAPSACK_BUDGETS],
                    double *cost);
