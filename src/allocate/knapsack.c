/* Dynamic programming over buckets of bytes. Each state keeps its exact bytes, so the buckets cost a little optimality
 * and no safety. Items that draw on both budgets, in practice a tied embedding, are enumerated. */
#include "allocate/knapsack.h"

#include "base/pool.h"

#include <math.h>
#include <string.h>

enum { MOST_BUCKETS = 8192, MOST_STEPS = 1 << 24, BOTH = KNAPSACK_BUDGETS };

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
    int *budget_of; /* for each item: 0, 1 or BOTH */
    int *best;
    double best_cost;
    int64_t buckets;
    state *states, *next;
    step *steps;
} solver;

static uint64_t least_bytes(const knapsack_item *item, int budget) {
    uint64_t least = UINT64_MAX / 4;
    for (int i = 0; i < item->count; i++)
        if (isfinite(item->options[i].cost))
            least = MIN(least, item->options[i].bytes[budget]);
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
            state reached = {self->states[bucket].bytes + item->options[i].bytes[budget] - least,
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
            most = MAX(most, self->items[i].options[k].bytes[budget]);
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
    while (from < self->count && self->budget_of[from] != BOTH)
        from++;
    if (from == self->count) {
        cost += solve_one_budget(self, 0, left[0]) + solve_one_budget(self, 1, left[1]);
        for (size_t i = 0; cost < self->best_cost && i < self->count; i++)
            self->best[i] = self->items[i].chosen;
        self->best_cost = fmin(self->best_cost, cost);
        return context_running(self->context);
    }
    knapsack_item *item = &self->items[from];
    for (item->chosen = 0; item->chosen < item->count; item->chosen++) {
        const knapsack_option *option = &item->options[item->chosen];
        uint64_t rest[] = {left[0] - option->bytes[0], left[1] - option->bytes[1]};
        if (option->bytes[0] <= left[0] && option->bytes[1] <= left[1] && cost + option->cost < self->best_cost &&
            !enumerate_shared(self, from + 1, rest, cost + option->cost))
            return false;
    }
    return true;
}

/* Makes the one change that gains most and still fits. False if there is none. */
static bool spend_leftover(solver *self, const uint64_t budgets[KNAPSACK_BUDGETS]) {
    uint64_t left[] = {budgets[0], budgets[1]};
    for (size_t i = 0; i < self->count * KNAPSACK_BUDGETS; i++)
        left[i % 2] -= self->items[i / 2].options[self->items[i / 2].chosen].bytes[i % 2];
    knapsack_item *best = NULL;
    int best_option = 0;
    double best_gain = 0;
    for (knapsack_item *item = self->items; item < self->items + self->count; item++) {
        const knapsack_option *now = &item->options[item->chosen];
        for (int i = 0; i < item->count; i++) {
            const knapsack_option *other = &item->options[i];
            if (now->cost - other->cost > best_gain && other->bytes[0] <= now->bytes[0] + left[0] &&
                other->bytes[1] <= now->bytes[1] + left[1]) {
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

static int budget_of(const knapsack_item *item) {
    bool uses[KNAPSACK_BUDGETS] = {false};
    for (int i = 0; i < item->count * KNAPSACK_BUDGETS; i++)
        uses[i % 2] |= item->options[i / 2].bytes[i % 2] > 0;
    return uses[0] && uses[1] ? BOTH : uses[1];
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
                   POOL_ARRAY(&memory, step, buckets * count)};
    for (size_t i = 0; !memory.failed && i < count; i++)
        self.budget_of[i] = budget_of(&items[i]);
    bool ok = !memory.failed && enumerate_shared(&self, 0, budgets, 0), fits = ok && isfinite(self.best_cost);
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
