/* The allocator against trying every combination, on seeded random problems. */
#include "allocate/knapsack.h"
#include "base/random.h"
#include "support/support.h"

enum { ITEMS = 6, OPTIONS = 4, BUDGETS = 4 };

static double least_cost(const knapsack_item *items, size_t count, const uint64_t *left) {
    double least = count ? INFINITY : 0;
    for (int i = 0; count && i < items->count; i++) {
        const knapsack_option *option = &items->options[i];
        uint64_t rest[BUDGETS];
        bool fits = true;
        for (int budget = 0; budget < BUDGETS; budget++)
            fits &= !__builtin_sub_overflow(left[budget], option->takes[budget], &rest[budget]);
        if (fits)
            least = fmin(least, option->cost + least_cost(items + 1, count - 1, rest));
    }
    return least;
}

/* False if nothing fits. */
static bool assert_best_is_found(fixture *test, knapsack_item *items, size_t count, const uint64_t *budgets) {
    double expected = least_cost(items, count, budgets), cost = 0, summed = 0;
    assert_ok(test, knapsack_solve(test->context, items, count, budgets, &cost));
    assert_int_equal(isfinite(cost), isfinite(expected));
    if (!isfinite(expected))
        return false;
    uint64_t used[BUDGETS] = {0};
    for (size_t i = 0; i < count; i++) {
        const knapsack_option *chosen = &items[i].options[items[i].chosen];
        for (int budget = 0; budget < BUDGETS; budget++)
            assert_true((used[budget] += chosen->takes[budget]) <= budgets[budget]);
        summed += chosen->cost;
    }
    assert_near(cost, expected, 1e-12);
    assert_near(summed, expected, 1e-12);
    return true;
}

/* It draws on the first budget, the second, or both. */
static knapsack_item random_item(pool *memory, uint64_t *seed, uint64_t unit) {
    knapsack_item item = {POOL_ARRAY(memory, knapsack_option, OPTIONS), .count = 1 + (int)random_below(seed, OPTIONS)};
    uint64_t budgets = random_below(seed, 5);
    for (int i = 0; i < item.count; i++) {
        uint64_t size = 1 + random_below(seed, 100);
        double cost = random_below(seed, 12) ? random_uniform(seed) / (double)size : INFINITY;
        item.options[i] = (knapsack_option){{budgets != 3 ? size * unit : 0, budgets >= 3 ? size * unit : 0}, cost};
    }
    return item;
}

static void finds_the_best_choice_within_both_budgets(void **state) {
    fixture *test = *state;
    int solvable = 0;
    for (uint64_t seed = 1, round = 0; round < 200; round++) {
        uint64_t unit = round % 2 ? 1 : UINT64_C(3) << 32;
        uint64_t budgets[KNAPSACK_BUDGETS] = {random_below(&seed, 400) * unit, random_below(&seed, 250) * unit};
        knapsack_item items[ITEMS];
        for (int i = 0; i < ITEMS; i++)
            items[i] = random_item(&test->memory, &seed, unit);
        solvable += assert_best_is_found(test, items, ITEMS, budgets);
    }
    assert_uint_in_range(solvable, 50, 190);
}

/* As with a size and three limits on time. Odd rounds have few distinct amounts, and so many ties; some have no costs.
 */
static void finds_the_best_choice_when_every_item_draws_on_four_budgets(void **state) {
    enum { COUNT = 8 };
    fixture *test = *state;
    int solvable = 0;
    for (uint64_t seed = 2, round = 0; round < 300; round++) {
        uint64_t levels = round % 2 ? 4 : UINT64_C(1) << 36, budgets[KNAPSACK_BUDGETS] = {0};
        knapsack_option options[COUNT][OPTIONS] = {0};
        knapsack_item items[COUNT];
        for (int i = 0; i < COUNT; i++) {
            items[i] = (knapsack_item){options[i], .count = 2 + (int)random_below(&seed, OPTIONS - 1)};
            for (knapsack_option *option = options[i]; option < options[i] + OPTIONS; option++) {
                for (int budget = 0; budget < BUDGETS; budget++)
                    option->takes[budget] = 1 + random_below(&seed, levels);
                double cost = round % 5 ? random_uniform(&seed) * (double)levels / (double)option->takes[0] : 0;
                option->cost = random_below(&seed, 20) ? cost : INFINITY;
            }
        }
        for (int budget = 0; budget < BUDGETS; budget++)
            budgets[budget] = COUNT * (levels + 1) * 3 / 8 + random_below(&seed, 2 * levels);
        solvable += assert_best_is_found(test, items, COUNT, budgets);
    }
    assert_uint_in_range(solvable, 100, 280);
}

static void an_item_may_have_hundreds_of_options(void **state) {
    enum { COUNT = 400, FITTING = 300 };
    fixture *test = *state;
    knapsack_item item = {POOL_ARRAY(&test->memory, knapsack_option, COUNT), .count = COUNT};
    for (int i = 0; i < COUNT; i++)
        item.options[i] = (knapsack_option){{i, 0}, COUNT - i};
    double cost = 0;
    assert_ok(test, knapsack_solve(test->context, &item, 1, (uint64_t[KNAPSACK_BUDGETS]){FITTING}, &cost));
    assert_int_equal(item.chosen, FITTING);
}

static void many_items_leave_less_than_one_step_unspent(void **state) {
    enum { COUNT = 400, LARGEST = 1 << 20 };
    fixture *test = *state;
    knapsack_item *items = POOL_ARRAY(&test->memory, knapsack_item, COUNT);
    uint64_t seed = 7, budgets[KNAPSACK_BUDGETS] = {0}, used = 0;
    for (int i = 0; i < COUNT; i++) {
        uint64_t step = 1 + random_below(&seed, LARGEST);
        double weight = random_uniform(&seed);
        items[i].options = POOL_ARRAY(&test->memory, knapsack_option, OPTIONS);
        for (items[i].count = 0; items[i].count < OPTIONS; items[i].count++)
            items[i].options[items[i].count] =
                (knapsack_option){{step * (2 + items[i].count), 0}, ldexp(weight, -2 * items[i].count)};
        budgets[0] += 3 * step;
    }
    double cost = 0;
    assert_ok(test, knapsack_solve(test->context, items, COUNT, budgets, &cost));
    for (int i = 0; i < COUNT; i++)
        used += items[i].options[items[i].chosen].takes[0];
    assert_uint_in_range(used, budgets[0] - LARGEST, budgets[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(finds_the_best_choice_within_both_budgets),
        TEST(finds_the_best_choice_when_every_item_draws_on_four_budgets),
        TEST(an_item_may_have_hundreds_of_options),
        TEST(many_items_leave_less_than_one_step_unspent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
