/* Dynamic programming over buckets of bytes. Each state keeps its exact bytes, so the buckets cost a little optimality
 * and no safety. Items that draw on several budgets, in practice a tied embedding, are enumerated;
 * if they are many, the whole problem goes to branching.c. */
#include "allocate/knapsack.h"

#include "allocate/branching.h"
#include "base/pool.h"

#include <math.h>
#include <string.h>

enum { MOST_BUCKETS = 8192, MOST_STEPS = 1 << 24, MOST_ENUMERATED = 2, SEVERAL = KNAPSACK_BUDGETS };

typedef struct {
    uint64_t bytes;
    double cost;
} state;

typedef struct {
    uint16_t previous;
    uint16_t option;
} step;

typedef struct {
    snug_context *context;
    knapsack_item *items;
    size_t count;
    int *budget_of; /* for each item: one, or SEVERAL */
    int *best;
    double best_cost;
    int64_t buckets;
    state *states, *next;
    step *steps;
    int budgets_in_use;
} solver;

static uint64_t least_bytes(const knapsack_item *item, int budget) {
    uint64_t least = UINT64_MAX / 4;
    for (int i = 0; i < item->count; i++)
        if (isfinite(item->options[i].cost))
            least = MIN(least, item->options[i].takes[budget]);
    return least;
}

static void advance(solver *self, size_t index, int budget, uint64_t slack) {
    const knapsack_item *item = &self->items[index];
    uint64_t least = least_bytes(item, budget);
    double buckets_per_byte = (double)(self->buckets - 1) / ((double)slack + 1);
    for (int64_t bucket = 0; bucket < self->buckets; bucket++)
        self->next[bucket].cost = INFINITY;
    for (int64_t bucket = 0; bucket < self->buckets; bucket++) {
        for (int i = 0; isfinite(self->states[bucket].cost) && i < item->count; i++) {
            state reached = {self->states[bucket].bytes + item->options[i].takes[budget] - least,
                             self->states[bucket].cost + item->options[i].cost};
            if (!isfinite(reached.cost) || reached.bytes > slack)
                continue;
            int64_t to = (int64_t)((double)reached.bytes * buckets_per_byte);
            if (reached.cost < self->next[to].cost) {
                self->next[to] = reached;
                self->steps[index * self->buckets + to] = (step){(uint16_t)bucket, (uint16_t)i};
            }
        }
    }
    memcpy(self->states, self->next, self->buckets * sizeof *self->states);
}

static double solve_one_budget(solver *self, int budget, uint64_t slack) {
    uint64_t useful = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (self->budget_of[i] != budget)
            continue;
        uint64_t least = least_bytes(&self->items[i], budget), most = least;
        if (least > slack)
            return INFINITY;
        for (int k = 0; k < self->items[i].count; k++)
            most = MAX(most, self->items[i].options[k].takes[budget]);
        slack -= least;
        useful += most - least;
    }
    for (int64_t bucket = 0; bucket < self->buckets; bucket++)
        self->states[bucket] = (state){0, bucket ? INFINITY : 0};
    for (size_t i = 0; i < self->count; i++)
        if (self->budget_of[i] == budget)
            advance(self, i, budget, MIN(slack, useful));
    int64_t best = 0;
    for (int64_t bucket = 1; bucket < self->buckets; bucket++)
        best = self->states[bucket].cost < self->states[best].cost ? bucket : best;
    double cost = self->states[best].cost;
    for (size_t i = self->count; isfinite(cost) && i-- > 0;) {
        if (self->budget_of[i] == budget) {
            step taken = self->steps[i * self->buckets + best];
            self->items[i].chosen = taken.option;
            best = taken.previous;
        }
    }
    return cost;
}

static bool enumerate_shared(solver *self, size_t from, const uint64_t left[KNAPSACK_BUDGETS], double cost) {
    while (from < self->count && self->budget_of[from] != SEVERAL)
        from++;
    if (from == self->count) {
        double rest = 0;
        for (int budget = 0; budget < self->budgets_in_use; budget++)
            rest += solve_one_budget(self, budget, left[budget]);
        cost += rest;
        for (size_t i = 0; cost < self->best_cost && i < self->count; i++)
            self->best[i] = self->items[i].chosen;
        self->best_cost = fmin(self->best_cost, cost);
        return context_running(self->context);
    }
    knapsack_item *item = &self->items[from];
    for (item->chosen = 0; item->chosen < item->count; item->chosen++) {
        const knapsack_option *option = &item->options[item->chosen];
        uint64_t rest[KNAPSACK_BUDGETS];
        bool fits = true;
        for (int budget = 0; budget < KNAPSACK_BUDGETS; budget++)
            fits &= !__builtin_sub_overflow(left[budget], option->takes[budget], &rest[budget]);
        if (fits && cost + option->cost < self->best_cost &&
            !enumerate_shared(self, from + 1, rest, cost + option->cost))
            return false;
    }
    return true;
}

static bool change_fits(const solver *self, const knapsack_option *now, const knapsack_option *other,
                        const uint64_t *left) {
    for (int budget = 0; budget < self->budgets_in_use; budget++)
        if (other->takes[budget] > now->takes[budget] + left[budget])
            return false;
    return true;
}

/* Makes the one change that gains most and still fits. False if there is none. */
static bool spend_leftover(solver *self, const uint64_t budgets[KNAPSACK_BUDGETS]) {
    uint64_t left[KNAPSACK_BUDGETS];
    memcpy(left, budgets, sizeof left);
    for (const knapsack_item *item = self->items; item < self->items + self->count; item++)
        for (int budget = 0; budget < self->budgets_in_use; budget++)
            left[budget] -= item->options[item->chosen].takes[budget];
    knapsack_item *best = NULL;
    int best_option = 0;
    double best_gain = 0;
    for (knapsack_item *item = self->items; item < self->items + self->count; item++) {
        const knapsack_option *now = &item->options[item->chosen];
        for (int i = 0; i < item->count; i++) {
            const knapsack_option *other = &item->options[i];
            if (now->cost - other->cost > best_gain && change_fits(self, now, other, left)) {
                best = item;
                best_option = i;
                best_gain = now->cost - other->cost;
            }
        }
    }
    if (best)
        best->chosen = best_option;
    return best;
}

/* Gives the item's own budget, or SEVERAL. */
static int note_budgets(solver *self, const knapsack_item *item) {
    int found = 0, count = 0;
    for (int budget = 0; budget < KNAPSACK_BUDGETS; budget++) {
        bool uses = false;
        for (int i = 0; i < item->count; i++)
            uses |= item->options[i].takes[budget] > 0;
        found = uses ? budget : found;
        count += uses;
    }
    self->budgets_in_use = MAX(self->budgets_in_use, found + 1);
    return count > 1 ? SEVERAL : found;
}

bool knapsack_solve(snug_context *context, knapsack_item *items, size_t count, const uint64_t budgets[KNAPSACK_BUDGETS],
                    double *cost) {
    pool memory = {.context = context};
    int64_t buckets = MAX(MIN(MOST_STEPS / ((int64_t)count + 1), MOST_BUCKETS), 2);
    solver self = {context,
                   items,
                   count,
                   POOL_ARRAY(&memory, int, count),
                   POOL_ARRAY(&memory, int, count),
                   INFINITY,
                   buckets,
                   POOL_ARRAY(&memory, state, buckets),
                   POOL_ARRAY(&memory, state, buckets),
                   POOL_ARRAY(&memory, step, buckets * count),
                   .budgets_in_use = 1};
    size_t shared = 0;
    for (size_t i = 0; !memory.failed && i < count; i++) {
        self.budget_of[i] = note_budgets(&self, &items[i]);
        shared += self.budget_of[i] == SEVERAL && items[i].count > 1;
    }
    bool ok = !memory.failed &&
              (shared > MOST_ENUMERATED ? branching_solve(context, items, count, budgets, self.best, &self.best_cost)
                                        : enumerate_shared(&self, 0, budgets, 0));
    bool fits = ok && isfinite(self.best_cost);
    for (size_t i = 0; fits && i < count; i++)
        items[i].chosen = self.best[i];
    while (fits && spend_leftover(&self, budgets))
        continue;
    *cost = fits ? 0 : INFINITY;
    for (size_t i = 0; fits && i < count; i++)
        *cost += items[i].options[items[i].chosen].cost;
    pool_free(&memory);
    return ok;
}
