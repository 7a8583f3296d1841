/* Products and sums on the software Vulkan device, against doubles. */
#include "base/random.h"
#include "device/state.h"
#include "support/vulkan.h"

#include <math.h>
#include <string.h>

/* Its slabs hold 8,192 floats, so that small matrices take several, and several trips. */
enum { SMALL_DEVICE = 2 << 20 };

static float *random_floats(fixture *test, int64_t count, float size, uint64_t seed) {
    float *values = POOL_ARRAY(&test->memory, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = size * (float)(2 * random_uniform(&seed) - 1);
    return values;
}

static double reported(const json_t *report, const char *name) {
    return snug_result_number(json_object_get(report, "device"), name);
}

/* `out` held ones before. */
static void check_product(const device_product *work, double tolerance) {
    const float *weights = (const float *)work->weight.tensor->data;
    int64_t columns = work->weight.tensor->shape[0];
    int64_t depth = work->backwards ? work->rows : columns, width = work->backwards ? columns : work->rows;
    const float *w = weights + work->first_row * columns;
    for (int64_t vector = 0; vector < work->vectors; vector++) {
        for (int64_t j = 0; j < width; j++) {
            double sum = work->accumulate, squares = work->accumulate;
            for (int64_t k = 0; k < depth; k++) {
                double part = (double)work->x[vector * work->x_stride + k] *
                              w[work->backwards ? k * columns + j : j * columns + k];
                sum += part;
                squares += part * part;
            }
            assert_near(work->out[vector * work->out_stride + j], sum, tolerance * sqrt(squares));
        }
        assert_true(work->out[vector * work->out_stride + width] == 1);
    }
}

static void products_are_as_good_as_f32_at_any_size(void **state) {
    enum { COLUMNS = 96, ROWS = 256, VECTORS = 70, STRIDE = 170 };
    static const double TOLERANCES[] = {5e-6, 5e-3, 4e-2}; /* exact, f16 and bf16 */
    fixture *test = *state;
    use_vulkan(test, SMALL_DEVICE);
    model_tensor matrix = {"matrix",
                           tensor_type_of(GGML_TYPE_F32),
                           2,
                           {COLUMNS, ROWS, 1, 1},
                           .data = (uint8_t *)random_floats(test, COLUMNS * ROWS, 3e5F, 1)};
    float *x = random_floats(test, VECTORS * STRIDE, 1, 2), *out = random_floats(test, VECTORS * STRIDE, 1, 3);
    for (int i = 0; i < VECTORS * STRIDE; i++)
        x[i] *= (i % STRIDE == 5 ? 72000.0F : 1) * powf(10, (float)(i / STRIDE % 5 * 9 - 25));
    device_product work = {{.tensor = &matrix}, 32, 160, VECTORS, x, STRIDE, out, .out_stride = STRIDE};
    for (int variant = 5; variant >= 0; variant--) {
        work.weight = (device_weight){&matrix, device_new_key(test->context), variant >= 2};
        work.accumulate = work.backwards = variant % 2;
        work.rows = variant ? 160 : 131; /* an odd number, as of a head */
        test->context->device->prefers_bf16 = variant >= 4;
        for (int i = 0; i < VECTORS * STRIDE; i++)
            out[i] = 1;
        assert_ok(test, device_multiply(test->context, &work));
        check_product(&work, TOLERANCES[variant / 2]);
    }
    x[STRIDE] = INFINITY;
    assert_ok(test, device_multiply(test->context, &work));
    assert_true(isfinite(out[0]) && isnan(out[STRIDE]) && isfinite(out[2 * STRIDE]));
    assert_true(reported(device_report(test), "peak_bytes") <= SMALL_DEVICE);
}

static void sums_cross_once_or_make_way_without_changing(void **state) {
    enum { SIZE = 160, TOKENS = 70, SUMS = 3, FLOATS = SIZE * SIZE };
    fixture *test = *state;
    use_vulkan(test, SMALL_DEVICE);
    const float *x = random_floats(test, TOKENS * SIZE, 1e5F, 4);
    float *grams[2];
    double moved[2];
    for (int crowded = 0; crowded < 2; crowded++) {
        grams[crowded] = random_floats(test, SUMS * FLOATS, 1e10F, 5);
        test->context->device->budget = crowded ? 180000 : SMALL_DEVICE;
        for (int i = 0; i < 2 * SUMS; i++)
            assert_ok(test, device_add_gram(test->context, x, NULL, TOKENS, SIZE, grams[crowded] + i % SUMS * FLOATS));
        assert_ok(test, device_collect_sums(test->context));
        moved[crowded] = reported(device_report(test), "moved_bytes.sums");
    }
    assert_near(moved[0], 2 * SUMS * 32 * (32 + 64 + 96 + 128 + 160) * sizeof(float), 0);
    assert_true(moved[1] >= 2 * moved[0]);
    assert_memory_equal(grams[0], grams[1], SUMS * FLOATS * sizeof(float));
    const float *before = random_floats(test, FLOATS, 1e10F, 5);
    for (int i = 0; i < SIZE; i++) {
        for (int j = 0; j <= i; j++) {
            double sum = before[i * SIZE + j];
            for (int t = 0; t < TOKENS; t++)
                sum += 2.0 * x[t * SIZE + i] * x[t * SIZE + j];
            assert_near(grams[0][i * SIZE + j], sum, 3e8);
        }
    }
}

int main(void) {
    show_vulkan();
    const struct CMUnitTest tests[] = {
        TEST(products_are_as_good_as_f32_at_any_size),
        TEST(sums_cross_once_or_make_way_without_changing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
