/* What must hold for any input to the encoders and the allocator, on seeded random ones. */
#include "allocate/knapsack.h"
#include "base/random.h"
#include "rounding/rounding.h"
#include "support/support.h"
#include "types/tensor_type.h"

#include <string.h>

enum { MATRICES_PER_TYPE = 6, MOST_ROWS = 40, MOST_BLOCKS = 2, GUARD_BYTES = 64, GUARD = 0xa5 };

/* Bell-shaped, heavy-tailed, sparse or of one sign, by the row. */
static float *random_weights(pool *memory, uint64_t *random, int64_t rows, int64_t columns) {
    float *weights = POOL_ARRAY(memory, float, rows *columns);
    double size = exp2(-8 + 12 * random_uniform(random));
    for (int64_t row = 0; row < rows; row++) {
        uint64_t kind = random_below(random, 4);
        for (float *at = weights + row * columns; at < weights + (row + 1) * columns; at++) {
            double value = random_normal(random);
            *at = (float)(size * (kind == 0   ? value
                                  : kind == 1 ? value * exp(random_normal(random))
                                  : kind == 2 ? value * (random_below(random, 4) == 0)
                                              : fabs(value)));
        }
    }
    return weights;
}

static feedback *random_diagonal(fixture *test, uint64_t *random, int64_t size, feedback_direction direction,
                                 float **diagonal) {
    *diagonal = POOL_ARRAY(&test->memory, float, size);
    for (int64_t i = 0; i < size; i++)
        (*diagonal)[i] = (float)exp(random_normal(random));
    feedback *factor = feedback_new(test->context, (curvature_side){.size = size, .diagonal = *diagonal}, direction);
    assert_ok(test, factor);
    return factor;
}

/* The weighted squared error, as a share of what zeros would leave. */
static double share_lost(fixture *test, uint64_t *random, int type) {
    int64_t rows = 1 + (int64_t)random_below(random, MOST_ROWS);
    int64_t columns = ggml_blck_size(type) * (1 + (int64_t)random_below(random, MOST_BLOCKS));
    float *g = NULL, *h = NULL, *decoded = POOL_ARRAY(&test->memory, float, rows *columns);
    feedback *over_columns = random_diagonal(test, random, columns, OVER_COLUMNS, &h);
    feedback *over_rows = random_diagonal(test, random, rows, OVER_ROWS, &g);
    rounding_problem problem = {
        random_weights(&test->memory, random, rows, columns),         rows, columns, over_columns, over_rows,
        (rounding_effort)((int)random_below(random, 3) + EFFORT_FAST)};
    size_t size = rows * ggml_row_size(type, columns);
    uint8_t *clean = pool_alloc(&test->memory, size, 1), *dirty = pool_alloc(&test->memory, size + GUARD_BYTES, 1);
    memset(dirty, GUARD, size + GUARD_BYTES);
    assert_ok(test,
              round_matrix(test->context, &problem, type, clean) && round_matrix(test->context, &problem, type, dirty));
    feedback_free(over_columns);
    feedback_free(over_rows);
    assert_memory_equal(clean, dirty, size);
    for (size_t i = size; i < size + GUARD_BYTES; i++)
        assert_int_equal(dirty[i], GUARD);
    assert_true(ggml_validate_row_data(type, clean, size));
    tensor_type_decode(type, clean, decoded, rows * columns);
    double error = 0, energy = 0;
    for (int64_t i = 0; i < rows * columns; i++) {
        error += g[i / columns] * h[i % columns] * pow(decoded[i] - problem.weights[i], 2);
        energy += g[i / columns] * h[i % columns] * pow(problem.weights[i], 2);
    }
    return error / energy;
}

/* A bit quarters the error. Scales take some of the bits, and heavy tails waste levels, hence the factor. */
static void any_matrix_fills_just_its_bytes_with_valid_blocks_that_are_close(void **state) {
    size_t count = 0;
    const int *types = rounding_types(&count);
    uint64_t random = 1;
    for (size_t i = 0; i < count * MATRICES_PER_TYPE; i++) {
        tensor_type type = tensor_type_of(types[i % count]);
        double lost = share_lost(*state, &random, type.id), bound = fmin(0.7, 64 * pow(4, -tensor_type_bits(&type)));
        if (!(lost <= bound))
            fail_msg("%s loses %g of matrix %zu, where %g is allowed", type.name, lost, i, bound);
    }
}

enum { PROBLEMS = 20, MOST_ITEMS = 200 };

static void random_items(pool *memory, uint64_t *random, knapsack_item *items, size_t count, uint64_t *budgets) {
    double share = random_uniform(random);
    uint64_t in_use = 1 + random_below(random, KNAPSACK_BUDGETS);
    for (knapsack_item *item = items; item < items + count; item++) {
        uint64_t unit = 1 + random_below(random, UINT64_C(1) << (10 + random_below(random, 16)));
        int budget = (int)random_below(random, in_use);
        *item = (knapsack_item){POOL_ARRAY(memory, knapsack_option, 12), .count = 1 + (int)random_below(random, 12)};
        for (int i = 0; i < item->count; i++) {
            item->options[i].takes[budget] = unit * (2 + i);
            item->options[i].cost = i && !random_below(random, 10) ? INFINITY : exp(random_normal(random) - i);
        }
        budgets[budget] += (uint64_t)((double)unit * (2 + share * (item->count - 1)));
    }
}

static void assert_no_single_change_helps(const knapsack_item *item, const uint64_t *spare) {
    const knapsack_option *chosen = &item->options[item->chosen];
    for (const knapsack_option *other = item->options; other < item->options + item->count; other++) {
        bool fits = true;
        for (int budget = 0; budget < KNAPSACK_BUDGETS; budget++)
            fits &= other->takes[budget] <= chosen->takes[budget] + spare[budget];
        assert_false(other->cost < chosen->cost && fits);
    }
}

/* Too large to try every combination, with sizes over eight powers of ten. The smallest options always fit. */
static void any_allocation_fits_and_cannot_be_improved_by_one_change(void **state) {
    fixture *test = *state;
    knapsack_item *items = POOL_ARRAY(&test->memory, knapsack_item, MOST_ITEMS);
    uint64_t random = 2;
    for (int problem = 0; problem < PROBLEMS; problem++) {
        size_t count = 1 + random_below(&random, MOST_ITEMS);
        uint64_t spare[KNAPSACK_BUDGETS] = {0};
        double cost = 0, summed = 0;
        random_items(&test->memory, &random, items, count, spare);
        assert_ok(test, knapsack_solve(test->context, items, count, spare, &cost));
        assert_true(isfinite(cost));
        for (size_t i = 0; i < count * KNAPSACK_BUDGETS; i++) {
            const knapsack_option *chosen = &items[i % count].options[items[i % count].chosen];
            assert_false(__builtin_sub_overflow(spare[i / count], chosen->takes[i / count], &spare[i / count]));
            summed += i < count ? chosen->cost : 0;
        }
        assert_near(cost, summed, 1e-9 * summed);
        for (size_t i = 0; i < count; i++)
            assert_no_single_change_helps(&items[i], spare);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(any_matrix_fills_just_its_bytes_with_valid_blocks_that_are_close),
                                       TEST(any_allocation_fits_and_cannot_be_improved_by_one_change)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
