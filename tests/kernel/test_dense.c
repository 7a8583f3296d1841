#include "base/random.h"
#include "kernel/packed.h"
#include "support/support.h"

#include <math.h>
#include <string.h>

enum { ROWS = 530, COLUMNS = 1050, DEPTH = 37, STRIDE = 1100 };

static float *noise(fixture *test, uint64_t seed) {
    float *values = POOL_ARRAY(&test->memory, float, STRIDE *STRIDE);
    for (int i = 0; i < STRIDE * STRIDE; i++)
        values[i] = (float)(2 * random_uniform(&seed) - 1);
    return values;
}

static float at(operand matrix, int64_t row, int64_t column) {
    return matrix.values[matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column];
}

static void check_products(fixture *test, product_precision precision, double tolerance) {
    const float *a = noise(test, 1), *b = noise(test, 2), *before = noise(test, 3);
    for (int variant = 0; variant < 4; variant++) {
        float *c = noise(test, 3);
        matrix_product work = {ROWS,
                               COLUMNS,
                               DEPTH,
                               {a, STRIDE, variant & 1},
                               {b, STRIDE, variant & 2},
                               c,
                               STRIDE,
                               variant == 0 && precision == PRECISION_FULL ? -2 : 1,
                               variant % 3};
        assert_ok(test, multiply_at(test->context, precision, work));
        for (int64_t i = 0; i < (ROWS + 1) * STRIDE; i += 7) {
            bool inside = i / STRIDE < ROWS && i % STRIDE < COLUMNS;
            double expected = work.accumulate || !inside ? before[i] : 0;
            for (int k = 0; inside && k < DEPTH; k++)
                expected += (double)work.scale * at(work.a, i / STRIDE, k) * at(work.b, k, i % STRIDE);
            assert_near(c[i], expected, tolerance);
        }
    }
}

static void products_match_plain_sums(void **state) {
    check_products(*state, PRECISION_FULL, 1e-5);
}

static void rough_products_match_plain_sums(void **state) {
    check_products(*state, PRECISION_ROUGH, 0.08 * rough_step(*state));
}

static void a_gram_matrix_is_the_same_on_any_threads(void **state) {
    enum { SIZE = 250, COUNT = 33 };
    fixture *test = *state;
    const float *x = noise(test, 1), *before = noise(test, 2);
    float *grams[2] = {noise(test, 2), noise(test, 2)};
    for (int i = 0; i < 2; i++) {
        assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = 1 + 2 * i}));
        assert_ok(test, dense_add_gram(test->context, x, COUNT, SIZE, grams[i]));
    }
    assert_memory_equal(grams[0], grams[1], SIZE * SIZE * sizeof(float));
    for (int i = 0; i < SIZE; i++) {
        for (int j = 0; j <= i; j++) {
            double expected = before[i * SIZE + j];
            for (int k = 0; k < COUNT; k++)
                expected += (double)x[k * SIZE + i] * x[k * SIZE + j];
            assert_near(grams[0][i * SIZE + j], expected, 1e-5);
        }
    }
}

static void deep_products_and_grams_are_summed_in_parts(void **state) {
    enum { SIZE = 300, COUNT = 1093 };
    fixture *test = *state;
    const float *x = noise(test, 1);
    for (int approximate = 0; approximate < 2; approximate++) {
        float *gram = POOL_ARRAY(&test->memory, float, SIZE *SIZE), *c = noise(test, 2);
        assert_ok(test, dense_add_gram(test->context, x, COUNT, SIZE, gram));
        assert_ok(test, multiply_at(test->context, approximate ? PRECISION_ROUGH : PRECISION_FULL,
                                    (matrix_product){SIZE, SIZE, COUNT, transposed(x, SIZE), plain(x, SIZE), c, SIZE, 1,
                                                     false}));
        for (int i = 0; i < SIZE; i += 7) {
            for (int j = i; j >= 0; j -= 5) {
                double expected = 0;
                for (int k = 0; k < COUNT; k++)
                    expected += (double)x[k * SIZE + i] * x[k * SIZE + j];
                assert_near(gram[i * SIZE + j], expected, 1e-3);
                assert_near(c[i * SIZE + j], expected, approximate ? 0.3 * rough_step(test) : 1e-3);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(products_match_plain_sums),
        TEST(rough_products_match_plain_sums),
        TEST(deep_products_and_grams_are_summed_in_parts),
        TEST(a_gram_matrix_is_the_same_on_any_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
