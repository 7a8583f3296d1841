/* The type's decoder is the judge of every block here, and tr(G D H Dᵀ) is worked out afresh from what it gives. */
#include "support/support.h"

#include "base/parallel.h"
#include "base/random.h"
#include "kernel/dense.h"
#include "rounding/tile.h"
#include "support/ik_cases.h"
#include "types/table.h"

#include <stdlib.h>
#include <string.h>

typedef enum { IDENTITY, DIAGONAL, FULL } knowledge;

typedef struct {
    fixture *test;
    uint64_t seed;
    int64_t rows, columns;
    float *weights, *g, *h;
} sample;

static float *floats(sample *made, int64_t count) {
    float *values = POOL_ARRAY(&made->test->memory, float, count);
    assert_non_null(values);
    return values;
}

static float normal(sample *made) {
    return (float)random_normal(&made->seed);
}

static float *product(sample *made, int64_t rows, int64_t columns, int64_t depth, operand a, operand b) {
    float *c = floats(made, rows * columns);
    assert_ok(made->test,
              dense_product(made->test->context, (matrix_product){rows, columns, depth, a, b, c, columns, 1, false}));
    return c;
}

/* Half of the variance lies in a few directions, and channels differ in size. */
static float *random_curvature(sample *made, int64_t size) {
    int64_t rank = size / 6 + 1;
    float *factors = floats(made, size * rank), *sizes = floats(made, size);
    for (int64_t i = 0; i < size * rank; i++)
        factors[i] = normal(made) * (sizes[i / rank] = i % rank ? sizes[i / rank] : expf(normal(made) / 2));
    float *matrix = product(made, size, size, rank, plain(factors, rank), transposed(factors, rank));
    for (int64_t i = 0; i < size; i++)
        matrix[i * size + i] += (float)rank * sizes[i] * sizes[i] / 2;
    return matrix;
}

static sample random_sample(void **state, int64_t rows, int64_t columns) {
    sample made = {.test = *state, .seed = rows + columns, .rows = rows, .columns = columns};
    made.weights = floats(&made, rows * columns);
    for (int64_t row = 0; row < rows; row++) {
        float size = 0.05F * expf(normal(&made) / 4);
        for (int64_t j = 0; j < columns; j++)
            made.weights[row * columns + j] = size * normal(&made) * expf(normal(&made) / 5);
    }
    made.g = random_curvature(&made, rows);
    made.h = random_curvature(&made, columns);
    return made;
}

static float *diagonal_of(sample *made, const float *matrix, int64_t size) {
    float *diagonal = floats(made, size);
    for (int64_t i = 0; i < size; i++)
        diagonal[i] = matrix[i * size + i];
    return diagonal;
}

static feedback *feedback_from(sample *made, knowledge known, feedback_direction direction) {
    int64_t size = direction == OVER_ROWS ? made->rows : made->columns;
    const float *matrix = direction == OVER_ROWS ? made->g : made->h;
    float *lower = floats(made, size * size);
    for (int64_t i = 0; i < size * size; i++)
        lower[i] = i % size <= i / size ? matrix[i] : NAN;
    curvature_side side = {size, known == IDENTITY ? NULL : diagonal_of(made, matrix, size),
                           .matrix = known == FULL ? lower : NULL};
    feedback *factor = feedback_new(made->test->context, side, direction);
    assert_ok(made->test, factor);
    return factor;
}

static rounding_problem problem_of(sample *made, knowledge h, knowledge g) {
    return (rounding_problem){made->weights,
                              made->rows,
                              made->columns,
                              feedback_from(made, h, OVER_COLUMNS),
                              feedback_from(made, g, OVER_ROWS),
                              EFFORT_DEFAULT};
}

static void problem_free(rounding_problem problem) {
    feedback_free((feedback *)problem.over_columns);
    feedback_free((feedback *)problem.over_rows);
}

static size_t bytes_of(const sample *made, int type) {
    tensor_type layout = tensor_type_of(type);
    return made->rows * tensor_type_row_bytes(&layout, made->columns);
}

static void *rounded(sample *made, const rounding_problem *problem, int type) {
    void *bytes = floats(made, (int64_t)bytes_of(made, type) / 4 + 1);
    assert_ok(made->test, round_matrix(made->test->context, problem, type, bytes));
    assert_true(!tensor_type_of(type).standard || ggml_validate_row_data(type, bytes, bytes_of(made, type)));
    return bytes;
}

static float *decoded(sample *made, int type, const void *bytes) {
    float *values = floats(made, made->rows * made->columns);
    tensor_type layout = tensor_type_of(type);
    for (int64_t row = 0; row < made->rows; row++)
        tensor_type_decode_row(&layout, bytes, row, values + row * made->columns, made->columns);
    return values;
}

static double true_cost(sample *made, int type, const void *bytes) {
    int64_t rows = made->rows, columns = made->columns;
    float *change = decoded(made, type, bytes);
    for (int64_t i = 0; i < rows * columns; i++)
        change[i] -= made->weights[i];
    float *left = product(made, rows, columns, rows, plain(made->g, rows), plain(change, columns));
    float *right = product(made, rows, columns, columns, plain(change, columns), plain(made->h, columns));
    double sum = 0;
    for (int64_t i = 0; i < rows * columns; i++)
        sum += (double)left[i] * right[i];
    return sum / 2;
}

static double cost_of(sample *made, const rounding_problem *problem, int type) {
    return true_cost(made, type, rounded(made, problem, type));
}

static void assert_ratio(int type, double ratio, double low, double high) {
    if (!(ratio >= low && ratio <= high))
        fail_msg("%s: %g is not between %g and %g", tensor_type_spelling(type), ratio, low, high);
}

static void keep_diagonal(float *matrix, int64_t size) {
    for (int64_t i = 0; i < size * size; i++)
        matrix[i] *= i % (size + 1) == 0;
}

static float *damped(sample *made, const float *matrix, const feedback *factor) {
    float *result = floats(made, factor->size * factor->size);
    for (int64_t i = 0; i < factor->size * factor->size; i++)
        result[i] = i % (factor->size + 1) ? matrix[i] / (1 + factor->damping) : matrix[i];
    return result;
}

static const int *type_list(void) {
    size_t count = 0;
    return rounding_types_with_ik(&count);
}

/* Without the interleaved types, which come last. */
static size_t type_count(void) {
    size_t count = 0;
    rounding_types_with_ik(&count);
    while (tensor_type_of(type_list()[count - 1]).row_group > 1)
        count--;
    return count;
}

/* ggml takes seconds to index these books. bench/rounding compares them with it too. */
static bool slow_to_start_in_ggml(int type) {
    return type == GGML_TYPE_IQ1_S || type == GGML_TYPE_IQ1_M || type == GGML_TYPE_IQ2_XS || type == GGML_TYPE_IQ2_S;
}

/* No quantizer of Gaussian weights leaves less than 4^-bits of their variance. */
static void every_type_comes_near_the_rate_distortion_bound(void **state) {
    sample made = random_sample(state, 32, 512);
    for (int64_t i = 0; i < made.rows * made.columns; i++)
        made.weights[i] = normal(&made);
    rounding_problem problem = problem_of(&made, IDENTITY, IDENTITY);
    for (size_t t = 0; t < type_count(); t++) {
        int type = type_list()[t];
        const float *values = decoded(&made, type, rounded(&made, &problem, type));
        tensor_type layout = tensor_type_of(type);
        double error = 0, bits = tensor_type_bits(&layout);
        for (int64_t i = 0; i < made.rows * made.columns; i++)
            error += pow(values[i] - made.weights[i], 2) / (double)(made.rows * made.columns);
        assert_ratio(type, error * pow(4, bits), 1, bits < 2.5 ? 2.2 : 5);
    }
    problem_free(problem);
}

static void every_type_beats_ggml_at_its_own_weighted_error(void **state) {
    sample made = random_sample(state, 32, 512);
    keep_diagonal(made.g, made.rows);
    keep_diagonal(made.h, made.columns);
    rounding_problem problem = problem_of(&made, DIAGONAL, DIAGONAL);
    void *theirs = floats(&made, made.rows * made.columns);
    for (size_t i = 0; i < type_count(); i++) {
        int type = type_list()[i];
        if (!tensor_type_of(type).standard || slow_to_start_in_ggml(type))
            continue;
        ggml_quantize_chunk(type, made.weights, theirs, 0, made.rows, made.columns,
                            diagonal_of(&made, made.h, made.columns));
        assert_ratio(type, cost_of(&made, &problem, type) / true_cost(&made, type, theirs), 0.3, 0.99);
    }
    ggml_quantize_free();
    problem_free(problem);
}

/* 576 columns hold no super-blocks, and 150 rows no whole strips. Estimates leave polishing out, as EFFORT_FAST does.
 */
static void feedback_lowers_the_true_cost_and_estimates_follow_it(void **state) {
    for (int64_t columns = 512; columns <= 576; columns += 64) {
        sample made = random_sample(state, 150, columns);
        rounding_problem problems[] = {problem_of(&made, DIAGONAL, DIAGONAL), problem_of(&made, FULL, DIAGONAL),
                                       problem_of(&made, FULL, FULL)};
        sample as_damped = made;
        as_damped.h = damped(&made, made.h, problems[2].over_columns);
        as_damped.g = damped(&made, made.g, problems[2].over_rows);
        double costs[COUNT_OF(problems)], estimate = 0;
        for (size_t i = 0; i < type_count(); i++) {
            int type = type_list()[i];
            for (size_t k = 0; k < COUNT_OF(problems); k++) {
                problems[k].effort = EFFORT_FAST;
                assert_ok(made.test, rounding_costs(made.test->context, &problems[k], &type, 1, 64, &estimate));
                if (columns % tensor_type_of(type).block) {
                    assert_true(isinf(estimate));
                    continue;
                }
                const void *bytes = rounded(&made, &problems[k], type);
                costs[k] = true_cost(&made, type, bytes);
                assert_ratio(type, estimate / true_cost(&as_damped, type, bytes), 0.9, 1.1);
                if (k > 0)
                    assert_ratio(type, costs[k] / costs[k - 1], 0.4, 0.85);
            }
        }
        for (size_t k = 0; k < COUNT_OF(problems); k++)
            problem_free(problems[k]);
    }
}

static void a_few_heavy_rows_do_not_upset_the_estimate(void **state) {
    sample made = random_sample(state, 400, 256);
    keep_diagonal(made.g, made.rows);
    keep_diagonal(made.h, made.columns);
    for (int64_t row = 0; row < made.rows; row++) {
        made.g[row * (made.rows + 1)] *= row % 7 ? expf(2 * normal(&made)) : 0;
        float size = expf(normal(&made));
        for (int64_t j = 0; j < made.columns; j++)
            made.weights[row * made.columns + j] *= size;
    }
    rounding_problem problem = problem_of(&made, DIAGONAL, DIAGONAL);
    int types[] = {GGML_TYPE_Q3_K, GGML_TYPE_IQ4_NL, GGML_TYPE_Q8_0, GGML_TYPE_BF16};
    double estimates[COUNT_OF(types)];
    assert_ok(made.test, rounding_costs(made.test->context, &problem, types, COUNT_OF(types), 32, estimates));
    for (size_t i = 0; i < COUNT_OF(types); i++)
        assert_ratio(types[i], estimates[i] / cost_of(&made, &problem, types[i]), 0.95, 1.05);
    problem_free(problem);
}

static void bytes_do_not_depend_on_threads(void **state) {
    sample made = random_sample(state, 200, 768);
    enum { IQ4_KS_R4 = 344 };
    const int types[] = {GGML_TYPE_IQ4_NL, GGML_TYPE_Q4_K, IQ4_KS_R4, IQ4_KS_R4};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const void *bytes[2];
        double costs[2];
        int type = types[i];
        knowledge g = i % 2 ? FULL : DIAGONAL;
        for (int k = 0; k < 2; k++) {
            made.test->context->threads = 1 + 2 * k;
            assert_int_equal(parallel_workers(made.test->context), 1 + 2 * k);
            rounding_problem problem = problem_of(&made, FULL, g);
            bytes[k] = rounded(&made, &problem, type);
            assert_ok(made.test, rounding_costs(made.test->context, &problem, &type, 1, 64, &costs[k]));
            problem_free(problem);
        }
        assert_memory_equal(bytes[0], bytes[1], bytes_of(&made, type));
        assert_true(costs[0] == costs[1]);
    }
}

static void more_effort_lowers_the_cost_of_every_type(void **state) {
    sample made = random_sample(state, 24, 512);
    for (int64_t i = 0; i < made.rows * made.rows; i++)
        made.g[i] = (float)(i % (made.rows + 1) == 0);
    rounding_problem problem = problem_of(&made, FULL, DIAGONAL);
    made.h = damped(&made, made.h, problem.over_columns);
    for (size_t i = 0; i < type_count(); i++) {
        double costs[3];
        for (problem.effort = EFFORT_FAST; problem.effort <= EFFORT_MAX; problem.effort++)
            costs[problem.effort - EFFORT_FAST] = cost_of(&made, &problem, type_list()[i]);
        bool polished_by_default = type_entry_of(type_list()[i])->encoder->spared_polishes < 2;
        assert_ratio(type_list()[i], costs[polished_by_default ? 1 : 2] / costs[0], 0.7, 0.97);
        assert_ratio(type_list()[i], costs[1] / costs[0], 0.7, 0.999);
        assert_ratio(type_list()[i], costs[2] / costs[1], 0.8, 0.999);
    }
    problem_free(problem);
}

static void heavy_rows_get_a_step_more_effort_and_light_ones_a_step_less(void **state) {
    enum { HEAVY = 64, APART = 5 };
    const int type = GGML_TYPE_IQ4_XS;
    sample made = random_sample(state, (int64_t)HEAVY * APART, 256);
    for (int64_t row = 0; row < made.rows; row++)
        made.g[row * (made.rows + 1)] = row % APART ? 1 : 1000;
    rounding_problem weighted = problem_of(&made, FULL, DIAGONAL), even = problem_of(&made, FULL, IDENTITY);
    const char *found = rounded(&made, &weighted, type), *expected[2];
    for (int heavy = 0; heavy < 2; heavy++) {
        even.effort = heavy ? EFFORT_MAX : EFFORT_FAST;
        expected[heavy] = rounded(&made, &even, type);
    }
    size_t size = ggml_row_size(type, made.columns);
    for (int64_t row = 0; row < made.rows; row++)
        assert_memory_equal(found + row * size, expected[row % APART == 0] + row * size, size);
    problem_free(weighted);
    problem_free(even);
}

static void odd_weights_and_dead_channels_give_finite_blocks(void **state) {
    sample made = random_sample(state, 20, 256);
    for (int64_t i = 0; i < made.columns * made.columns; i++)
        made.h[i] *= i % made.columns % 5 && i / made.columns % 5 && i % made.columns >= 40 && i / made.columns >= 40;
    rounding_problem problems[] = {problem_of(&made, FULL, FULL), problem_of(&made, FULL, DIAGONAL)};
    const float sizes[] = {0, 1e-42F, 1e-11F, 0.37F, -0.37F, 1e7F, -3e38F};
    for (size_t k = 0; k < 4 * COUNT_OF(sizes); k++) {
        rounding_problem problem = problems[k / 2 % 2];
        float size = sizes[k / 4];
        bool constant = k % 2;
        for (int64_t i = 0; i < made.rows * made.columns; i++)
            made.weights[i] = constant ? size : size * (float)(2 * random_uniform(&made.seed) - 1);
        for (size_t t = 0; t < type_count(); t++) {
            int type = type_list()[t];
            const float *values = decoded(&made, type, rounded(&made, &problem, type));
            double error = 0, estimate = 0;
            for (int64_t i = 0; i < made.rows * made.columns; i++)
                error += fabs((double)values[i] - made.weights[i]) / (double)(made.rows * made.columns);
            assert_true(isfinite(error));
            assert_ok(made.test, rounding_costs(made.test->context, &problem, &type, 1, 16, &estimate));
            assert_true(size == -3e38F ? isinf(estimate) : estimate >= 0);
            if (isfinite(estimate))
                assert_ratio(type, error, 0,
                             fabsf(size) *
                                     (constant && !is_book(type_entry_of(type)->encoder->grid.levels) ? 0.2 : 0.4) +
                                 (size == 0 ? 0 : 1e-6));
        }
    }
    problem_free(problems[0]);
    problem_free(problems[1]);
}

/* Three places in four are all but dead, and move with the live ones, so that errors sent there seem to be free. */
static void deaden(sample *made, float *matrix, int64_t size) {
    int64_t live = size / 4;
    float *factors = floats(made, size * live);
    for (int64_t i = 0; i < size * live; i++)
        factors[i] = normal(made) * (i / live % 4 ? 1e-4F : 1);
    memcpy(matrix, product(made, size, size, live, plain(factors, live), transposed(factors, live)),
           size * size * sizeof *matrix);
}

static void dead_rows_and_columns_take_on_bounded_errors(void **state) {
    for (int side = 0; side < 3; side++) {
        sample made = random_sample(state, 256, 256);
        if (side != 0)
            deaden(&made, made.g, made.rows);
        if (side != 1)
            deaden(&made, made.h, made.columns);
        rounding_problem problem = problem_of(&made, FULL, FULL);
        const float *values = decoded(&made, GGML_TYPE_Q4_K, rounded(&made, &problem, GGML_TYPE_Q4_K));
        double error = 0, energy = 0;
        for (int64_t i = 0; i < made.rows * made.columns; i++) {
            error += pow(values[i] - made.weights[i], 2);
            energy += pow(made.weights[i], 2);
        }
        /* Plain rounding leaves 0.005, and each side may multiply that by four. */
        assert_ratio(GGML_TYPE_Q4_K, error / energy, 0.003, side < 2 ? 0.03 : 0.1);
        problem_free(problem);
    }
}

/* As after a neuron that makes a sink of attention. Its weights are zero, which Q4_0 holds exactly. */
static void a_giant_column_costs_the_others_nothing(void **state) {
    enum { GIANT = 37 };
    int type = GGML_TYPE_Q4_0;
    double costs[2], estimates[2];
    for (int is_giant = 0; is_giant < 2; is_giant++) {
        sample made = random_sample(state, 64, 256);
        for (int64_t row = 0; row < made.rows; row++)
            made.weights[row * made.columns + GIANT] = 0;
        for (int64_t j = 0; is_giant && j < made.columns; j++) {
            made.h[GIANT * made.columns + j] *= 1000;
            made.h[j * made.columns + GIANT] *= 1000;
        }
        rounding_problem problem = problem_of(&made, FULL, DIAGONAL);
        assert_ok(made.test, rounding_costs(made.test->context, &problem, &type, 1, 64, &estimates[is_giant]));
        costs[is_giant] = cost_of(&made, &problem, type);
        problem_free(problem);
    }
    assert_ratio(type, estimates[1] / estimates[0], 0.9, 1.2);
    assert_ratio(type, costs[1] / costs[0], 0.9, 1.2);
}

static void weights_already_in_a_type_stay_exact(void **state) {
    const int types[] = {GGML_TYPE_MXFP4, GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        sample made = random_sample(state, 24, 96);
        void *theirs = floats(&made, made.rows * made.columns);
        ggml_quantize_chunk(types[i], made.weights, theirs, 0, made.rows, made.columns, NULL);
        made.weights = decoded(&made, types[i], theirs);
        for (knowledge g = DIAGONAL; g <= FULL; g++) {
            rounding_problem problem = problem_of(&made, FULL, g);
            assert_true(cost_of(&made, &problem, types[i]) == 0);
            problem_free(problem);
        }
    }
}

static void curvature_of_any_scale_or_none_is_usable(void **state) {
    sample made = random_sample(state, 32, 64);
    rounding_problem problem = problem_of(&made, FULL, FULL);
    const void *expected = rounded(&made, &problem, GGML_TYPE_Q5_0);
    problem_free(problem);
    for (int64_t i = 0; i < made.columns * made.columns; i++)
        made.h[i] *= 0x1p-100F;
    for (int64_t i = 0; i < made.rows * made.rows; i++)
        made.g[i] *= 0x1p100F;
    problem = problem_of(&made, FULL, FULL);
    assert_memory_equal(rounded(&made, &problem, GGML_TYPE_Q5_0), expected, bytes_of(&made, GGML_TYPE_Q5_0));
    problem_free(problem);

    problem = problem_of(&made, IDENTITY, IDENTITY);
    expected = rounded(&made, &problem, GGML_TYPE_Q5_0);
    problem_free(problem);
    memset(made.h, 0, made.columns * made.columns * sizeof(float));
    memset(made.g, 0, made.rows * made.rows * sizeof(float));
    problem = problem_of(&made, FULL, FULL);
    assert_memory_equal(rounded(&made, &problem, GGML_TYPE_Q5_0), expected, bytes_of(&made, GGML_TYPE_Q5_0));
    problem_free(problem);
}

static void an_interleaved_type_holds_the_values_of_its_base(void **state) {
    sample made = random_sample(state, 20, 512);
    rounding_problem problem = problem_of(&made, FULL, FULL);
    problem.effort = EFFORT_FAST;
    size_t count = 0, found = 0;
    const int *types = rounding_types_with_ik(&count);
    for (size_t i = type_count(); i < count; i++)
        for (size_t base = 0; base < type_count(); base++) {
            int type = type_list()[base];
            if (type_entry_of(type)->encoder != type_entry_of(types[i])->encoder)
                continue;
            assert_memory_equal(decoded(&made, types[i], rounded(&made, &problem, types[i])),
                                decoded(&made, type, rounded(&made, &problem, type)),
                                made.rows * made.columns * sizeof(float));
            found++;
        }
    assert_int_equal(found, 7);
    problem_free(problem);

    made = random_sample(state, 6, 256);
    problem = problem_of(&made, IDENTITY, IDENTITY);
    double cost = 0;
    assert_fails(made.test, round_matrix(made.test->context, &problem, types[count - 1], made.h), "groups of 4");
    assert_ok(made.test, rounding_costs(made.test->context, &problem, &types[count - 1], 1, 16, &cost));
    assert_true(isinf(cost));
    problem_free(problem);
}

static void every_ik_type_beats_its_own_encoder_without_feedback(void **state) {
    ik_cases cases = ik_cases_read(*state);
    sample made = random_sample(state, IK_CASE_ROWS, IK_CASE_COLUMNS);
    made.weights = (float *)cases.source;
    rounding_problem problem = problem_of(&made, IDENTITY, IDENTITY);
    for (const ik_case *item = cases.items; item < cases.items + cases.count; item++) {
        const float *values = decoded(&made, item->type.id, rounded(&made, &problem, item->type.id));
        double error = 0, energy = 0;
        for (int64_t i = 0; i < made.rows * made.columns; i++) {
            error += pow(values[i] - made.weights[i], 2);
            energy += pow(made.weights[i], 2);
        }
        assert_ratio(item->type.id, error / energy / item->error, 0.7, 1);
    }
    problem_free(problem);
}

static void bad_curvature_and_types_are_refused(void **state) {
    sample made = random_sample(state, 4, 64);
    snug_context *context = made.test->context;
    /* Slightly indefinite: more damping mends it. */
    made.h[made.columns] = 1.3F * sqrtf(made.h[0] * made.h[made.columns + 1]);
    rounding_problem problem = problem_of(&made, FULL, FULL);
    void *bytes = rounded(&made, &problem, GGML_TYPE_Q8_0);
    assert_fails(made.test, round_matrix(context, &problem, GGML_TYPE_Q4_K, bytes), "multiple of 256");
    assert_fails(made.test, round_matrix(context, &problem, GGML_TYPE_TQ1_0, bytes), "cannot write the type TQ1_0");
    problem.effort = EFFORT_MAX + 1;
    assert_fails(made.test, round_matrix(context, &problem, GGML_TYPE_Q8_0, bytes), "no effort has the number 2");
    problem.effort = EFFORT_DEFAULT;
    problem.rows = 3;
    assert_fails(made.test, round_matrix(context, &problem, GGML_TYPE_Q8_0, bytes), "another shape");
    problem_free(problem);
    made.h[made.columns] = NAN;
    assert_fails(made.test, feedback_new(context, (curvature_side){64, .matrix = made.h}, OVER_COLUMNS), "not finite");
    assert_fails(made.test, feedback_new(context, (curvature_side){65, .diagonal = made.h}, OVER_ROWS), "not finite");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_type_comes_near_the_rate_distortion_bound),
        TEST(every_type_beats_ggml_at_its_own_weighted_error),
        TEST(feedback_lowers_the_true_cost_and_estimates_follow_it),
        TEST(a_few_heavy_rows_do_not_upset_the_estimate),
        TEST(bytes_do_not_depend_on_threads),
        TEST(more_effort_lowers_the_cost_of_every_type),
        TEST(heavy_rows_get_a_step_more_effort_and_light_ones_a_step_less),
        TEST(odd_weights_and_dead_channels_give_finite_blocks),
        TEST(dead_rows_and_columns_take_on_bounded_errors),
        TEST(a_giant_column_costs_the_others_nothing),
        TEST(weights_already_in_a_type_stay_exact),
        TEST(curvature_of_any_scale_or_none_is_usable),
        TEST(an_interleaved_type_holds_the_values_of_its_base),
        TEST(every_ik_type_beats_its_own_encoder_without_feedback),
        TEST(bad_curvature_and_types_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
