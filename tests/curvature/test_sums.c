#include "base/random.h"
#include "curvature/sums.h"
#include "support/support.h"

#include <math.h>

enum { SIDE = 64, TOKENS = 256 };

static double trace_of(curvature_side side) {
    double trace = 0;
    for (int64_t i = 0; i < side.size; i++)
        trace += side.diagonal[i];
    return trace;
}

/* Every token has |g|² |x|² = SIDE², but one in 16 has a small input and a large gradient, as before a norm. */
static void the_factors_keep_the_true_trace(void **state) {
    fixture *test = *state;
    model_tensor weight = {"blk.0.ffn_down.weight", tensor_type_of(GGML_TYPE_F32), 2, .shape = {SIDE, SIDE, 1, 1}};
    tap_site site = {USE_PRODUCT, .weights = {&weight}, .weight_count = 1, .matrices = 1};
    static float inputs[TOKENS * SIDE], gradients[TOKENS * SIDE];
    uint64_t seed = 1;
    for (int i = 0; i < TOKENS * SIDE; i++) {
        float size = i / SIDE % 16 == 5 ? 0.02F : 1;
        inputs[i] = random_next(&seed) & 1 ? size : -size;
        gradients[i] = (random_next(&seed) & 1 ? 1.0F : -1.0F) / size;
    }
    site_sums sums;
    assert_ok(test, site_sums_start(test->context, input_shape(&site, TOKENS, 1), SIDE, &sums));
    assert_ok(test,
              site_sums_add(&sums, &(tap){&site, .count = TOKENS, .inputs = inputs, .gradients = {gradients}}, NULL));
    assert_ok(test, site_sums_store(&sums, TOKENS, "."));
    pool_free(&sums.memory);
    curvature_side h, g;
    assert_ok(test, input_read(&test->memory, curvature_input_path(&test->memory, ".", 0), 0, SIDE, &h));
    assert_ok(test, curvature_file_read(&test->memory, ".", 0, "output.0", 0, SIDE, &g));
    assert_near(trace_of(g) * trace_of(h) / (SIDE * SIDE), 1, 0.02);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_factors_keep_the_true_trace)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
