#include "base/random.h"
#include "kernel/packed.h"
#include "kernel/rows.h"
#include "support/support.h"

#include <math.h>

enum { ROWS = 530, COLUMNS = 410, DEPTH = 1280 };

static float *noise(fixture *test, int64_t count, uint64_t seed) {
    float *values = POOL_ARRAY(&test->memory, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(2 * random_uniform(&seed) - 1);
    return values;
}

static void skip_without(integer_arithmetic integers) {
    if (integers.left.block)
        return;
    print_message("skipped: floats are as quick on this processor\n");
    skip();
}

/* a wᵀ, or backwards a w, for w[COLUMNS × DEPTH]. */
static float *multiplied(fixture *test, integer_arithmetic integers, const float *a, const float *w, bool forwards) {
    packed_matrix right = {integers.right, forwards ? COLUMNS : DEPTH, forwards ? DEPTH : COLUMNS, NULL, RIGHT_OPERAND};
    right.bytes = pool_alloc(&test->memory, packed_bytes(right), 1);
    operand vectors = (forwards ? plain : transposed)(w, DEPTH);
    for (int64_t first = 0; first < right.depth; first += 256)
        pack_part(test->context, right, first, MIN(256, right.depth - first), operand_from(vectors, 0, first));
    float *c = noise(test, ROWS * right.vectors, 3);
    matrix_product work = {ROWS, right.vectors, right.depth, plain(a, DEPTH), .c = c, .c_stride = right.vectors};
    assert_ok(test, multiply_by_packed(test->context, work, integers.left, right));
    return c;
}

static double relative_error(const float *c, const float *a, const float *w, bool forwards) {
    int64_t width = forwards ? COLUMNS : DEPTH;
    double error = 0, size = 0;
    for (int64_t i = 0; i < ROWS * width; i += 211) {
        double expected = 0;
        for (int64_t k = 0; k < (forwards ? DEPTH : COLUMNS); k++)
            expected += (double)a[i / width * DEPTH + k] * w[forwards ? i % width * DEPTH + k : k * DEPTH + i % width];
        error += (c[i] - expected) * (c[i] - expected);
        size += expected * expected;
    }
    return sqrt(error / size);
}

/* Uniform numbers err by 1 / (2 · levels) of their size, on each of the two sides. */
static void each_precision_errs_as_its_levels_say(void **state) {
    fixture *test = *state;
    const float *a = noise(test, ROWS * DEPTH, 1), *w = noise(test, COLUMNS * DEPTH, 2);
    for (int variant = 0; variant < 4; variant++) {
        integer_arithmetic integers = integers_for(test->context, variant < 2 ? PRECISION_ROUGH : PRECISION_FINE);
        skip_without(integers);
        double error = relative_error(multiplied(test, integers, a, w, variant % 2), a, w, variant % 2);
        double levels = variant < 2 ? 127 / rough_step(test) : 4095;
        assert_near(error * levels, sqrt(0.5), 0.07);
    }
}

static void activations_round_as_ggml_rounds_them(void **state) {
    fixture *test = *state;
    float *a = noise(test, ROWS * DEPTH, 1), *w = noise(test, COLUMNS * DEPTH, 2),
          *rounded = noise(test, ROWS * DEPTH, 1);
    for (int block = 32; block <= 256; block *= 8) {
        integer_arithmetic integers = integers_for_activations(test->context, block);
        skip_without(integers);
        row_kernels_scalar.round_to_8_bits(rounded, a, block, ROWS * DEPTH);
        assert_near(relative_error(multiplied(test, integers, a, w, true), rounded, w, true), 0, 2e-5);
    }
}

static void the_largest_sums_do_not_overflow(void **state) {
    fixture *test = *state;
    float *ones = noise(test, ROWS * DEPTH, 1);
    for (int i = 0; i < ROWS * DEPTH; i++)
        ones[i] = 1;
    const integer_arithmetic kinds[] = {integers_for(test->context, PRECISION_ROUGH),
                                        integers_for(test->context, PRECISION_FINE),
                                        integers_for_activations(test->context, 256)};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        skip_without(kinds[i]);
        /* With short sums each 1 becomes 22, at a scale of 8 / 177. */
        double one = kinds[i].left.short_sums ? 22 * 8.0 / LONGEST_HALF : 1;
        assert_near(multiplied(test, kinds[i], ones, ones, true)[0], DEPTH * one * one, 0.01);
    }
}

static const integer_form SHORT_SUMS = {128, 1, SHORT_SUM_LEVELS, .short_sums = true};

/* Each row has another number of equal values, so some round up, and the rows with few reach the levels. */
static void short_sums_neither_overflow_nor_saturate(void **state) {
    fixture *test = *state;
    float *a = POOL_ARRAY(&test->memory, float, (ROWS * DEPTH)), *w = POOL_ARRAY(&test->memory, float, (ROWS * DEPTH));
    for (int row = 0; row < COLUMNS; row++) {
        for (int place = 0; place <= row % SHORT_SUMS.block; place++) {
            a[row * DEPTH + place] = row < 2 * SHORT_SUMS.block ? 1 : -1;
            w[row * DEPTH + place] = row / SHORT_SUMS.block % 2 ? 1 : -1;
        }
    }
    const float *c = multiplied(test, (integer_arithmetic){SHORT_SUMS, SHORT_SUMS}, a, w, true);
    for (int i = 0; i < COLUMNS * COLUMNS; i++) {
        int row = i / COLUMNS, column = i % COLUMNS,
            shared = 1 + MIN(row % SHORT_SUMS.block, column % SHORT_SUMS.block);
        assert_near(c[i] / (float)shared, a[row * DEPTH] * w[column * DEPTH], 0.05);
    }
}

static void a_bad_value_spoils_its_own_row_alone(void **state) {
    fixture *test = *state;
    integer_arithmetic integers = integers_for(test->context, PRECISION_ROUGH);
    skip_without(integers);
    float *a = noise(test, ROWS * DEPTH, 1);
    a[DEPTH + 700] = NAN;
    a[3 * DEPTH + 5] = -INFINITY;
    const float *c = multiplied(test, integers, a, noise(test, COLUMNS * DEPTH, 2), true);
    for (int i = 0; i < 5 * COLUMNS; i++)
        assert_int_equal(!isfinite(c[i]), i / COLUMNS % 2);
}

static void a_rough_gram_is_near_and_the_same_on_any_threads(void **state) {
    enum { SIZE = 530, COUNT = 1093 };
    fixture *test = *state;
    const float *x = noise(test, SIZE * COUNT, 1), *factors = noise(test, COUNT, 3);
    const float *before = noise(test, SIZE * SIZE, 2);
    float *grams[2] = {noise(test, SIZE * SIZE, 2), noise(test, SIZE * SIZE, 2)};
    for (int i = 0; i < 2; i++) {
        assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = 1 + 2 * i}));
        assert_ok(test, add_rough_gram(test->context, x, factors, COUNT, SIZE, grams[i]));
    }
    assert_memory_equal(grams[0], grams[1], SIZE * SIZE * sizeof(float));
    for (int i = 0; i < SIZE; i += 3) {
        for (int j = i; j >= 0; j -= 17) {
            double expected = before[i * SIZE + j];
            for (int k = 0; k < COUNT; k++)
                expected += (double)factors[k] * factors[k] * x[k * SIZE + i] * x[k * SIZE + j];
            assert_near(grams[0][i * SIZE + j], expected, 0.25);
        }
    }
}

static void a_giant_first_row_drowns_no_other(void **state) {
    enum { SIZE = 32, COUNT = 100 };
    fixture *test = *state;
    float *x = noise(test, SIZE * COUNT, 1), *gram = POOL_ARRAY(&test->memory, float, (SIZE * SIZE));
    memset(x, 0, SIZE * sizeof *x);
    x[0] = 5000;
    assert_ok(test, add_rough_gram(test->context, x, NULL, COUNT, SIZE, gram));
    for (int i = 1; i < SIZE; i++) {
        double expected = 0;
        for (int k = 0; k < COUNT; k++)
            expected += (double)x[k * SIZE + i] * x[k * SIZE];
        assert_near(gram[i * SIZE], expected, 0.1 * rough_step(test));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_precision_errs_as_its_levels_say),
        TEST(activations_round_as_ggml_rounds_them),
        TEST(the_largest_sums_do_not_overflow),
        TEST(a_giant_first_row_drowns_no_other),
        TEST(short_sums_neither_overflow_nor_saturate),
        TEST(a_bad_value_spoils_its_own_row_alone),
        TEST(a_rough_gram_is_near_and_the_same_on_any_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
