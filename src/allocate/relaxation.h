/* The knapsack as a linear program, in which an item may take a blend of its options. Its least cost bounds the real
 * one from below, and its solution blends no more items than there are budgets. */
#pragma once

#include "allocate/knapsack.h"
#include "base/pool.h"

enum { NOT_FIXED = -1 };

/* An option's weight in its item's blend; or, with a negative item, what is left of a budget or taken beyond it. */
typedef struct {
    int item, option;
    double value;
} relaxed_variable;

typedef struct {
    const knapsack_item *items;
    int count;
    int *fixed;     /* for each item: the only option that it may take, or NOT_FIXED */
    int *keys;      /* for each item: the option that has whatever weight the basis leaves */
    double **takes; /* for each item: [options][rows], as shares of the most that all items could take */
    int rows;       /* the budgets that can bind */
    double room[KNAPSACK_BUDGETS], left[KNAPSACK_BUDGETS], prices[KNAPSACK_BUDGETS];
    relaxed_variable basis[KNAPSACK_BUDGETS];
    double ceiling; /* above the cost of any choice */
    int next_item;
} relaxation;

/* Every item needs an option of finite cost. */
bool relaxation_open(pool *memory, const knapsack_item *items, size_t count, const uint64_t budgets[KNAPSACK_BUDGETS],
                     relaxation *out);
/* A lower bound on the cost of any choice that fits and agrees with `fixed`. It starts from the last solution. */
double relaxation_solve(relaxation *self);
/* The option's cost, plus what it takes at the prices of the last solution. */
double relaxation_priced_cost(const relaxation *self, int item, int option);
/* The option that weighs most in the last solution. */
int relaxation_heaviest(const relaxation *self, int item);
