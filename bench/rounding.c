/* One thread's time to round a matrix under a full H, with a full G and with a diagonal one (which is polished), beside
 * ggml_quantize_chunk with an importance matrix. Usage: rounding [ROWS [COLUMNS]] */
#include "rounding/rounding.h"
#include "base/pool.h"
#include "base/random.h"
#include "kernel/dense.h"
#include "types/tensor_type.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { REPEATS = 3, CURVATURE_SAMPLES = 256, GGML_ROWS = 64, LONGEST_BLOCK = 256 };

static float *normal_values(pool *memory, int64_t count, float size) {
    uint64_t seed = count;
    float *values = POOL_ARRAY(memory, float, count);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = size * (float)random_normal(&seed);
    return values;
}

static feedback *random_feedback(pool *memory, int64_t size, feedback_direction direction) {
    float *samples = normal_values(memory, CURVATURE_SAMPLES * size, 1),
          *gram = POOL_ARRAY(memory, float, (size * size));
    if (memory->failed || !dense_add_gram(memory->context, samples, CURVATURE_SAMPLES, size, gram))
        return NULL;
    double start = omp_get_wtime();
    feedback *factor = feedback_new(memory->context, (curvature_side){size, .matrix = gram}, direction);
    printf("factoring the %s' curvature: %.0f ms\n", direction == OVER_ROWS ? "rows" : "columns",
           1e3 * (omp_get_wtime() - start));
    return factor;
}

/* Over the first rows, with the importances as H. */
static double weighted_error(const rounding_problem *problem, const float *importance, int type, const uint8_t *bytes) {
    int64_t block = ggml_blck_size(type);
    double sum = 0;
    for (int64_t first = 0; first < MIN(problem->rows, GGML_ROWS) * problem->columns; first += block) {
        float values[LONGEST_BLOCK];
        tensor_type_decode(type, bytes + ggml_row_size(type, first), values, block);
        for (int64_t j = 0; j < block; j++)
            sum += importance[(first + j) % problem->columns] * pow(values[j] - problem->weights[first + j], 2);
    }
    return sum;
}

/* snug's error over that of ggml's `bytes`, when both know only the importances. */
static double error_ratio(snug_context *context, rounding_problem problem, const float *importance, int type,
                          void *bytes) {
    double theirs = weighted_error(&problem, importance, type, bytes);
    problem.rows = MIN(problem.rows, GGML_ROWS);
    feedback *columns = feedback_new(context, (curvature_side){problem.columns, .diagonal = importance}, OVER_COLUMNS);
    feedback *rows = feedback_new(context, (curvature_side){.size = problem.rows}, OVER_ROWS);
    problem.over_columns = columns;
    problem.over_rows = rows;
    bool ok = columns && rows && round_matrix(context, &problem, type, bytes);
    feedback_free(columns);
    feedback_free(rows);
    return ok ? weighted_error(&problem, importance, type, bytes) / theirs : NAN;
}

/* ggml's time for a row does not depend on their number, so it gets only a few. */
static bool time_type(snug_context *context, const rounding_problem *problems, const float *importance, int type,
                      void *bytes) {
    double ours[2] = {INFINITY, INFINITY}, theirs = INFINITY;
    int64_t rows = problems->rows, columns = problems->columns, few = MIN(rows, GGML_ROWS);
    ggml_quantize_init(type);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (int k = 0; k < 2; k++) {
            double start = omp_get_wtime();
            if (!round_matrix(context, &problems[k], type, bytes))
                return false;
            ours[k] = fmin(ours[k], (omp_get_wtime() - start) / (double)(rows * columns));
        }
        double start = omp_get_wtime();
        ggml_quantize_chunk(type, problems->weights, bytes, 0, few, columns, importance);
        theirs = fmin(theirs, (omp_get_wtime() - start) / (double)(few * columns));
    }
    printf("| %s | %.0f | %.0f | %.0f | %.2f | %.2f |\n", tensor_type_of(type).name, ours[0] * 1e9, ours[1] * 1e9,
           theirs * 1e9, fmax(ours[0], ours[1]) / theirs, error_ratio(context, *problems, importance, type, bytes));
    return true;
}

static bool time_types(pool *memory, int64_t rows, int64_t columns) {
    float *weights = normal_values(memory, rows * columns, 0.05F), *importance = normal_values(memory, columns, 1);
    void *bytes = POOL_ARRAY(memory, float, (rows * columns));
    feedback *over_columns = random_feedback(memory, columns, OVER_COLUMNS);
    feedback *over_rows = random_feedback(memory, rows, OVER_ROWS);
    feedback *lone_rows = feedback_new(memory->context, (curvature_side){.size = rows}, OVER_ROWS);
    bool ok = over_columns && over_rows && lone_rows;
    for (int64_t j = 0; ok && j < columns; j++)
        importance[j] = expf(importance[j]);
    puts("| type | full G, ns a weight | diagonal G | ggml | time ratio | error ratio |\n|---|---|---|---|---|---|");
    size_t count = 0;
    const int *types = rounding_types(&count);
    rounding_problem problems[] = {{weights, rows, columns, over_columns, .over_rows = over_rows},
                                   {weights, rows, columns, over_columns, .over_rows = lone_rows}};
    for (size_t i = 0; ok && i < count; i++)
        ok = columns % ggml_blck_size(types[i]) || time_type(memory->context, problems, importance, types[i], bytes);
    feedback_free(over_columns);
    feedback_free(over_rows);
    feedback_free(lone_rows);
    return ok;
}

int main(int count, char **arguments) {
    int64_t rows = count > 1 ? strtol(arguments[1], NULL, 10) : 1024;
    int64_t columns = count > 2 ? strtol(arguments[2], NULL, 10) : 1024;
    snug_context *context = snug_context_new();
    if (!context)
        return 2;
    pool memory = {.context = context};
    bool ok = snug_configure(context, &(snug_settings){.threads = 1}) && time_types(&memory, rows, columns);
    if (!ok)
        fprintf(stderr, "%s\n", snug_error(context));
    pool_free(&memory);
    snug_context_free(context);
    return ok ? 0 : 2;
}
