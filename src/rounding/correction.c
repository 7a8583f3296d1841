#include "rounding/correction.h"

#include "base/quantile.h"
#include "base/size.h"
#include "device/device.h"
#include "kernel/cholesky.h"
#include "kernel/rows.h"
#include "rounding/far.h"

#include <math.h>
#include <string.h>

/* The ridge is the Gram matrix's diagonal and this many times its median. */
static const double MEDIANS = 1.5;
/* A ridge shortens the change, so the best step may be a little over one. */
static const double LONGEST_STEP = 1.5;

uint64_t correction_bytes(const model_tensor *weight) {
    uint64_t columns = weight->shape[0], rows = weight->shape[1];
    return (2 * columns * columns + 5 * rows * columns) * sizeof(float);
}

bool correction_start(snug_context *context, const model_tensor *weight, correction *out) {
    int64_t columns = weight->shape[0], rows = weight->shape[1];
    *out = (correction){.memory = {.context = context}, .rows = rows, .columns = columns};
    out->gram = POOL_ARRAY(&out->memory, float, columns *columns);
    for (int half = 0; half < 2; half++)
        out->cross[half] = POOL_ARRAY(&out->memory, float, rows *columns);
    return !out->memory.failed;
}

/* Later blocks see the stream through a norm, so a token's drift counts relative to its length. */
bool correction_add(correction *sums, const drift_tap *seen, int half) {
    snug_context *context = sums->memory.context;
    const row_kernels *kernels = KERNELS(row_kernels, context->cpu);
    int64_t rows = sums->rows, columns = sums->columns;
    for (int64_t t = 0; t < seen->count; t++) {
        float scale = seen->lengths[t] > 0 ? 1 / seen->lengths[t] : 0;
        kernels->scale(seen->inputs + t * columns, seen->inputs + t * columns, scale, 0, columns);
        kernels->scale(seen->lack + t * rows, seen->lack + t * rows, scale, 0, rows);
    }
    return device_add_gram(context, seen->inputs, NULL, seen->count, columns, sums->gram) &&
           multiply_at(context, PRECISION_FINE,
                       (matrix_product){rows, columns, seen->count, transposed(seen->lack, rows),
                                        plain(seen->inputs, columns), sums->cross[half], columns, .accumulate = true});
}

static bool factor_with_ridge(correction *sums, float *ridge, block_factors *out) {
    pool *memory = &sums->memory;
    int64_t size = sums->columns, padded = round_up(size, CHOLESKY_LARGEST_BLOCK);
    double *sorted = POOL_ARRAY(memory, double, size), mean = 0;
    float *diagonal = POOL_ARRAY(memory, float, size);
    *out = (block_factors){.matrix = sums->gram,
                           .diagonal = diagonal,
                           .scale = 1,
                           .size = size,
                           .padded = padded,
                           .block = CHOLESKY_LARGEST_BLOCK,
                           .run = 1,
                           .precision = PRECISION_FINE,
                           .order = POOL_ARRAY(memory, int64_t, padded),
                           .feedback = POOL_ARRAY(memory, float, padded *padded),
                           .stride = padded,
                           .blocks = POOL_ARRAY(memory, float, padded *CHOLESKY_LARGEST_BLOCK)};
    if (memory->failed || !sorted || !diagonal)
        return false;
    for (int64_t i = 0; i < size; i++) {
        sorted[i] = sums->gram[i * (size + 1)];
        mean += sorted[i] / (double)size;
    }
    if (!(mean > 0 && isfinite(mean)))
        return true;
    sort_doubles(sorted, size);
    double least = MEDIANS * fmax(sorted[size / 2], 1e-6 * mean);
    for (int64_t i = 0; i < size; i++) {
        ridge[i] = (float)(sums->gram[i * (size + 1)] + least);
        diagonal[i] = sums->gram[i * (size + 1)] + ridge[i];
    }
    return far_cholesky(memory->context, out);
}

/* Σ row_weightsᵢ aᵢⱼ bᵢⱼ */
static double weighted_dot(const correction *sums, const float *row_weights, const float *a, const float *b) {
    const row_kernels *kernels = KERNELS(row_kernels, sums->memory.context->cpu);
    double total = 0;
    for (int64_t row = 0; row < sums->rows; row++)
        total +=
            (double)row_weights[row] * kernels->dot(a + row * sums->columns, b + row * sums->columns, sums->columns);
    return total;
}

static bool solve(const correction *sums, const block_factors *factors, const float *cross, float *change) {
    memcpy(change, cross, sums->rows * sums->columns * sizeof *change);
    return cholesky_solve(sums->memory.context, factors, change, sums->rows);
}

/* The halves' difference is all noise, and their sum holds as much. What the sum explains beyond that is what the
 * change will gain on other text; over the change's own size, that is the best length of step. */
bool correction_apply(correction *sums, const float *row_weights, float *weights) {
    const row_kernels *kernels = KERNELS(row_kernels, sums->memory.context->cpu);
    int64_t columns = sums->columns, count = sums->rows * columns;
    float *ridge = POOL_ARRAY(&sums->memory, float, columns), *change = POOL_ARRAY(&sums->memory, float, count);
    float *sum = sums->cross[0], *difference = sums->cross[1];
    block_factors factors;
    if (!ridge || !change || !factor_with_ridge(sums, ridge, &factors))
        return false;
    if (!factors.definite)
        return true;
    kernels->add(sum, sum, difference, count);
    kernels->scale(difference, difference, -2, 0, count);
    kernels->add(difference, difference, sum, count);
    if (!solve(sums, &factors, difference, change))
        return false;
    double noise = weighted_dot(sums, row_weights, change, difference);
    if (!solve(sums, &factors, sum, change))
        return false;
    float *ridged = difference;
    for (int64_t first = 0; first < count; first += columns)
        kernels->multiply(ridged + first, change + first, ridge, columns);
    double explained = weighted_dot(sums, row_weights, change, sum);
    double size = explained - weighted_dot(sums, row_weights, change, ridged);
    if (size > 0 && explained > noise && isfinite(explained))
        kernels->add_scaled(weights, change, (float)fmin((explained - noise) / size, LONGEST_STEP), count);
    return true;
}
