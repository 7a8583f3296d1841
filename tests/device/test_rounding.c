/* Factoring and feedback with their long sums on the software Vulkan device, against the CPU alone. */
#include "base/random.h"
#include "kernel/dense.h"
#include "rounding/far.h"
#include "support/vulkan.h"

#include <math.h>

/* On this device a span has 256 columns, and a matrix of four is wide. */
enum { SMALL_DEVICE = 16 << 20, COLUMNS = 1024, ROWS = 128, DIRECTIONS = 48 };

static float *random_floats(fixture *test, int64_t count, uint64_t seed) {
    float *values = POOL_ARRAY(&test->memory, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)random_uniform(&seed) - 0.5F;
    return values;
}

static double operations(fixture *test) {
    return snug_result_number(device_report(test), "device.operations");
}

/* H is that of a few directions that span all columns, so that only feedback over the whole row can avoid them. */
static double cost_of_rounding(fixture *test, bool on_device) {
    const float *x = random_floats(test, DIRECTIONS * COLUMNS, 1), *weights = random_floats(test, ROWS * COLUMNS, 2);
    float *h = POOL_ARRAY(&test->memory, float, COLUMNS *COLUMNS), *rounded = random_floats(test, ROWS * COLUMNS, 3);
    assert_ok(test, dense_add_gram(test->context, x, DIRECTIONS, COLUMNS, h));
    feedback *columns =
        feedback_new(test->context, (curvature_side){COLUMNS, .matrix = h, .damping = 0.01F}, OVER_COLUMNS);
    feedback *rows = feedback_new(test->context, (curvature_side){.size = ROWS}, OVER_ROWS);
    assert_ok(test, columns && rows);
    assert_true(!on_device || operations(test) > (double)COLUMNS * COLUMNS * COLUMNS / 3);
    model_tensor tensor = {"w",
                           tensor_type_of(GGML_TYPE_Q4_0),
                           2,
                           {COLUMNS, ROWS, 1, 1},
                           .data = pool_alloc(&test->memory, ROWS, COLUMNS)};
    rounding_problem problem = {weights, ROWS, COLUMNS, columns, rows, EFFORT_FAST};
    assert_ok(test, round_matrix(test->context, &problem, GGML_TYPE_Q4_0, (void *)tensor.data) &&
                        model_read_rows(test->context, &tensor, 0, ROWS, rounded));
    assert_true(!on_device || operations(test) > (double)ROWS * COLUMNS * COLUMNS / 2);
    feedback_free(columns);
    feedback_free(rows);
    double cost = 0;
    for (int i = 0; i < ROWS * DIRECTIONS; i++) {
        double along = 0;
        for (int k = 0, row = i / DIRECTIONS * COLUMNS; k < COLUMNS; k++)
            along += (double)(rounded[row + k] - weights[row + k]) * x[i % DIRECTIONS * COLUMNS + k];
        cost += along * along;
    }
    return cost;
}

static void rounding_costs_what_it_does_on_the_cpu(void **state) {
    fixture *test = *state;
    assert_ok(test, snug_configure(test->context, &(snug_settings){.device = "cpu"}));
    double expected = cost_of_rounding(test, false);
    use_vulkan(test, SMALL_DEVICE);
    double cost = cost_of_rounding(test, true);
    print_message("%.4g on the device, %.4g on the CPU\n", cost, expected);
    assert_near(cost, expected, 0.1 * expected);
}

int main(void) {
    show_vulkan();
    const struct CMUnitTest tests[] = {TEST(rounding_costs_what_it_does_on_the_cpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
