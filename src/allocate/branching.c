/* Branch and bound over the linear relaxation. A choice counts only once it is seen to fit in whole numbers. A branch
 * must promise a gain, and the gain asked for grows with the work done, so that a small problem is solved exactly and a
 * large one ends soon. */
#include "allocate/branching.h"

#include "allocate/relaxation.h"

#include <math.h>

/* After so many relaxations a branch must promise a thousandth. After the most, it would have to promise 10%. */
enum { SOLVES_FOR_A_THOUSANDTH = 1500, MOST_SOLVES = 10 * SOLVES_FOR_A_THOUSANDTH };

typedef struct {
    double bound;
    bool is_solved; /* else the bound comes from its parent's prices */
} branch;

typedef struct {
    snug_context *context;
    const uint64_t *budgets;
    relaxation relaxed;
    branch **branches; /* for each item and option; an item is branched on once on the way down */
    double *spans;     /* for each item: how much its options differ in what they take */
    int *best;
    double best_cost;
    int solves;
} searcher;

static void try_rounding(searcher *self) {
    const relaxation *relaxed = &self->relaxed;
    uint64_t taken[KNAPSACK_BUDGETS] = {0};
    double cost = 0;
    for (int item = 0; item < relaxed->count; item++) {
        const knapsack_option *option = &relaxed->items[item].options[relaxation_heaviest(relaxed, item)];
        cost += option->cost;
        for (int budget = 0; budget < KNAPSACK_BUDGETS; budget++)
            if (__builtin_add_overflow(taken[budget], option->takes[budget], &taken[budget]) ||
                taken[budget] > self->budgets[budget])
                return;
    }
    for (int item = 0; cost < self->best_cost && item < relaxed->count; item++)
        self->best[item] = relaxation_heaviest(relaxed, item);
    self->best_cost = fmin(self->best_cost, cost);
}

static double solve(searcher *self) {
    double bound = relaxation_solve(&self->relaxed);
    self->solves++;
    try_rounding(self);
    return bound;
}

static bool is_promising(const searcher *self, double bound) {
    double work = (double)self->solves / SOLVES_FOR_A_THOUSANDTH, gain = 1e-12 + 1e-3 * work * work;
    return self->solves < MOST_SOLVES && bound < fmin(self->relaxed.ceiling, self->best_cost * (1 - gain));
}

/* The widest item that is blended; failing that, any that is free; or -1. */
static int item_to_branch_on(const searcher *self) {
    const relaxation *relaxed = &self->relaxed;
    int found = -1;
    for (int k = 0; k < relaxed->rows; k++) {
        int item = relaxed->basis[k].item;
        found = item >= 0 && (found < 0 || self->spans[item] > self->spans[found]) ? item : found;
    }
    for (int item = 0; found < 0 && item < relaxed->count; item++)
        found = relaxed->fixed[item] == NOT_FIXED && relaxed->items[item].count > 1 ? item : -1;
    return found;
}

/* From the relaxation that was solved last, whose bound this is. The branch of least bound goes first. */
static bool descend(searcher *self, double bound) {
    relaxation *relaxed = &self->relaxed;
    int item = is_promising(self, bound) ? item_to_branch_on(self) : -1;
    if (item < 0)
        return context_running(self->context);
    int count = relaxed->items[item].count;
    branch *branches = self->branches[item];
    double least = INFINITY;
    for (int option = 0; option < count; option++)
        least = fmin(least, relaxation_priced_cost(relaxed, item, option));
    for (int option = 0; option < count; option++)
        branches[option] = (branch){bound + relaxation_priced_cost(relaxed, item, option) - least, false};
    for (;;) {
        branch *next = branches;
        for (branch *other = branches; other < branches + count; other++)
            next = other->bound < next->bound ? other : next;
        if (!is_promising(self, next->bound))
            break;
        if (relaxed->fixed[item] != next - branches) {
            relaxed->fixed[item] = (int)(next - branches);
            next->bound = solve(self);
        }
        if (next->is_solved) {
            if (!descend(self, next->bound))
                return false;
            next->bound = INFINITY;
        }
        next->is_solved = true;
    }
    relaxed->fixed[item] = NOT_FIXED;
    return true;
}

static double span_of(const relaxation *relaxed, int item) {
    double span = 0;
    for (int row = 0; row < relaxed->rows; row++) {
        double least = INFINITY, most = 0;
        for (int option = 0; option < relaxed->items[item].count; option++) {
            least = fmin(least, relaxed->takes[item][option * relaxed->rows + row]);
            most = fmax(most, relaxed->takes[item][option * relaxed->rows + row]);
        }
        span += most - least;
    }
    return span;
}

static bool has_option(const knapsack_item *item) {
    for (int option = 0; option < item->count; option++)
        if (isfinite(item->options[option].cost))
            return true;
    return false;
}

bool branching_solve(snug_context *context, const knapsack_item *items, size_t count,
                     const uint64_t budgets[KNAPSACK_BUDGETS], int *best, double *cost) {
    *cost = INFINITY;
    for (size_t i = 0; i < count; i++)
        if (!has_option(&items[i]))
            return true;
    pool memory = {.context = context};
    searcher self = {context, budgets, .branches = POOL_ARRAY(&memory, branch *, count),
                     .spans = POOL_ARRAY(&memory, double, count), .best_cost = INFINITY};
    self.best = best;
    bool ok = relaxation_open(&memory, items, count, budgets, &self.relaxed);
    for (size_t i = 0; ok && i < count; i++) {
        self.spans[i] = span_of(&self.relaxed, (int)i);
        ok = (self.branches[i] = POOL_ARRAY(&memory, branch, items[i].count));
    }
    ok = ok && descend(&self, solve(&self));
    *cost = self.best_cost;
    pool_free(&memory);
    return ok;
}
