/* An expert's H from its kept tokens, against the same from running sums. */
#include "base/random.h"
#include "curvature/input.h"
#include "support/support.h"

#include <math.h>

enum { COLUMNS = 32, EXPERTS = 8, USED = 2, TOKENS = 48, ROWS = 2, SLOTS = TOKENS * USED };

/* The last expert gets no token. */
static void store(fixture *test, const tap_site *site, const char *path) {
    input_sums sums = input_shape(site, SLOTS, ROWS);
    assert_int_equal(sums.sample_count > 0, site->experts_used > 0);
    assert_ok(test, input_start(&test->memory, &sums));
    float totals[EXPERTS * TOTAL_COUNT] = {0}, vector[COLUMNS];
    uint64_t seed = 1;
    for (int32_t place = 0; place < ROWS * SLOTS; place++) {
        int32_t slot = place % SLOTS;
        for (int i = 0; i < COLUMNS && (!site->shares_inputs || slot % USED == 0); i++)
            vector[i] = (float)random_uniform(&seed) - 0.3F;
        tap seen = {site, place / SLOTS, .matrix = place % (EXPERTS - 1), .count = 1, .slots = &slot};
        float scale = *input_scale(test->context, &sums, &seen, 0) = 0.2F + (float)random_uniform(&seed);
        totals[seen.matrix * TOTAL_COUNT + TOTAL_TOKENS]++;
        totals[seen.matrix * TOTAL_COUNT + TOTAL_WEIGHT] += scale * scale;
        assert_ok(test, input_add(test->context, &sums, &seen, vector));
    }
    assert_ok(test, input_store(&test->memory, &sums, totals, path));
}

static void samples_give_what_sums_give(void **state) {
    fixture *test = *state;
    model_tensor stack = {.shape = {COLUMNS, COLUMNS, EXPERTS, 1}};
    for (int shares = 0; shares < 2; shares++) {
        tap_site site = {USE_PRODUCT, .weights = {&stack}, .weight_count = 1, .matrices = EXPERTS,
                         .shares_inputs = shares};
        store(test, &site, "summed.gguf");
        site.experts_used = USED;
        store(test, &site, "sampled.gguf");
        for (int expert = 0; expert < EXPERTS; expert++) {
            curvature_side summed, sampled;
            assert_ok(test, input_read(&test->memory, "summed.gguf", expert, COLUMNS, &summed));
            assert_ok(test, input_read(&test->memory, "sampled.gguf", expert, COLUMNS, &sampled));
            for (int i = 0; i < COLUMNS; i++) {
                assert_true(summed.diagonal[i] > 0.03);
                assert_near(sampled.diagonal[i], summed.diagonal[i], 1e-3);
                for (int j = 0; j <= i; j++)
                    assert_near(sampled.matrix[i * COLUMNS + j], summed.matrix[i * (i + 1) / 2 + j], 1e-3);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(samples_give_what_sums_give)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
