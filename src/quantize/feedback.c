/* Damps and factors one side of the curvature (LDLQ: Chee, Cai, Kuleshov and De Sa, 2023). */
#include "quantize/feedback.h"

#include "base/size.h"
#include "kernel/cholesky.h"

#include <math.h>
#include <stdlib.h>

/* The diagonal gains damping · (itself + floor · its median). Inputs that were quiet in the sample are louder in other
 * text, so an H from a sample has a higher floor. */
static const float DAMPING[] = {[OVER_COLUMNS] = 0.05F, [OVER_ROWS] = 0.1F}, MOST_DAMPING = 100;
static const float FLOOR = 0.1F, SAMPLE_FLOOR = 1.5F;
static const int SHORTEST_RUNS[] = {[SPANS_OF_32] = 32, [SPANS_OF_16] = 16, [GROUPS] = 4};
/* Keeps the rows of a wide matrix out of each other's cache sets. */
enum { STRIDE_PADDING = 16 };

static int by_value(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static float diagonal_entry(curvature_side side, int64_t i) {
    return side.matrix ? side.matrix[i * side.size + i] : side.diagonal ? side.diagonal[i] : 1;
}

/* Scales the diagonal to a mean of one, and finds the median of its live entries. */
static bool normalise(feedback *factor, curvature_side side, float *median) {
    float *diagonal = factor->diagonal;
    double sum = 0;
    for (int64_t i = 0; i < side.size; i++) {
        if (!isfinite(diagonal_entry(side, i)))
            return fail(factor->memory.context, "its curvature is not finite");
        sum += fmaxf(diagonal_entry(side, i), 0);
    }
    factor->scale = sum / (double)side.size;
    int64_t live = 0;
    for (int64_t i = 0; i < side.size; i++) {
        diagonal[i] = sum > 0 ? (float)(fmaxf(diagonal_entry(side, i), 0) / factor->scale) : 1;
        if (diagonal[i] > 0)
            factor->weights[live++] = diagonal[i];
    }
    qsort(factor->weights, live, sizeof(float), by_value);
    *median = fmaxf(factor->weights[live / 2], 1e-12F);
    return true;
}

/* Dividing by 1 + damping keeps the diagonal's size, and so that of the costs. */
static void damp(feedback *factor, float least, float damping) {
    factor->damping = damping;
    for (int64_t i = 0; i < factor->size; i++)
        factor->weights[i] = factor->diagonal[i] + damping / (1 + damping) * least;
}

/* Among the free columns from `first`, the start of the run of `length` with the least sum on the diagonal. */
static int lightest_run(double rest[][BLOCK_COLUMNS], const bool *taken, int first, int count, int length) {
    int best = -1;
    double least = 0;
    for (int start = first; start < first + count; start += length) {
        double sum = 0;
        for (int i = start; i < start + length; i++)
            sum += rest[i][i];
        if (!taken[start] && (best < 0 || sum < least))
            least = sum, best = start;
    }
    return best;
}

/* As cholesky_by_blocks does, but a column at a time and within one block. */
static void factor_block(const float *block, int shortest_run, block_metric *metric) {
    double rest[BLOCK_COLUMNS][BLOCK_COLUMNS], shares[BLOCK_COLUMNS][BLOCK_COLUMNS] = {{0}};
    bool taken[BLOCK_COLUMNS] = {0};
    for (int i = 0; i < BLOCK_COLUMNS; i++)
        for (int j = 0; j < BLOCK_COLUMNS; j++)
            rest[i][j] = block[MIN(i, j) * BLOCK_COLUMNS + MAX(i, j)];
    for (int place = BLOCK_COLUMNS - 1, column = 0; place >= 0; place--) {
        for (int run = BLOCK_COLUMNS / 2; run >= shortest_run; run /= 2)
            if (place % run == run - 1)
                column = lightest_run(rest, taken, column - column % (2 * run), 2 * run, run);
        column = lightest_run(rest, taken, column - column % shortest_run, shortest_run, 1);
        taken[column] = true;
        metric->order[place] = (uint8_t)column;
        metric->pivots[place] = (float)rest[column][column];
        for (int i = 0; i < BLOCK_COLUMNS; i++) {
            if (taken[i] || rest[column][i] == 0)
                continue;
            metric->coupled = true;
            shares[place][i] = rest[column][i] / rest[column][column];
            for (int j = 0; j < BLOCK_COLUMNS; j++)
                rest[i][j] -= shares[place][i] * rest[column][j];
        }
    }
    for (int to = 0; to < BLOCK_COLUMNS; to++)
        for (int from = 0; from < to; from++)
            metric->feedback[to][from] = (float)shares[to][metric->order[from]];
}

/* Without `blocks`, the weights are all there is. */
static bool make_metrics(feedback *factor, const float *blocks) {
    int64_t count = factor->size / BLOCK_COLUMNS;
    for (int kind = 0; kind < METRIC_KINDS; kind++) {
        if (!(factor->metrics[kind] = POOL_ARRAY(&factor->memory, block_metric, count)))
            return false;
        for (int64_t index = 0; index < count; index++) {
            float diagonal[BLOCK_COLUMNS * BLOCK_COLUMNS] = {0};
            for (int i = 0; i < BLOCK_COLUMNS; i++)
                diagonal[i * BLOCK_COLUMNS + i] = factor->weights[index * BLOCK_COLUMNS + i];
            factor_block(blocks ? blocks + index * BLOCK_COLUMNS * BLOCK_COLUMNS : diagonal, SHORTEST_RUNS[kind],
                         &factor->metrics[kind][index]);
        }
    }
    return true;
}

static bool factor_matrix(feedback *factor, pool *scratch, curvature_side side, float median,
                          feedback_direction direction) {
    bool columns = direction == OVER_COLUMNS;
    int64_t block = columns ? BLOCK_COLUMNS : STRIP_ROWS, padded = round_up(factor->size, block);
    factor->stride = padded + STRIDE_PADDING;
    factor->passed = POOL_ARRAY(&factor->memory, float, padded * factor->stride);
    block_factors factors = {.matrix = side.matrix,
                             .diagonal = factor->weights,
                             .size = factor->size,
                             .padded = padded,
                             .block = block,
                             .run = columns ? block : 1,
                             .nest = columns && padded % SUPER_BLOCK_COLUMNS == 0 ? SUPER_BLOCK_COLUMNS : 0,
                             .order = factor->order,
                             .feedback = factor->passed,
                             .stride = factor->stride,
                             .blocks = POOL_ARRAY(scratch, float, (padded * block))};
    if (!factor->passed || !factors.blocks)
        return false;
    float damping = side.damping > 0 ? side.damping : DAMPING[direction];
    float least = median * (side.damping > 0 ? SAMPLE_FLOOR : FLOOR);
    while (!factors.definite) {
        if (damping > MOST_DAMPING)
            return fail(scratch->context, "its curvature is not finite, or far from positive semi-definite");
        damp(factor, least, damping);
        factors.scale = 1 / (factor->scale * (1 + damping));
        if (!cholesky_by_blocks(scratch->context, &factors))
            return false;
        damping *= 4;
    }
    for (int64_t place = 0; place < factor->size; place++)
        factor->weights[place] = factors.blocks[place * block + place % block];
    return !columns || make_metrics(factor, factors.blocks);
}

static bool prepare(feedback *factor, pool *scratch, curvature_side side, feedback_direction direction) {
    int64_t padded = round_up(side.size, STRIP_ROWS);
    factor->order = POOL_ARRAY(&factor->memory, int64_t, padded);
    factor->weights = POOL_ARRAY(&factor->memory, float, padded);
    factor->diagonal = POOL_ARRAY(&factor->memory, float, side.size);
    float median = 0;
    if (factor->memory.failed || !normalise(factor, side, &median))
        return false;
    bool has_blocks = direction == OVER_ROWS ? side.size > STRIP_ROWS : side.size % BLOCK_COLUMNS == 0;
    if (side.matrix && factor->scale > 0 && has_blocks)
        return factor_matrix(factor, scratch, side, median, direction);
    for (int64_t i = 0; i < padded; i++)
        factor->order[i] = i;
    damp(factor, FLOOR * median, direction == OVER_ROWS ? 0 : DAMPING[direction]);
    return direction == OVER_ROWS || make_metrics(factor, NULL);
}

feedback *feedback_new(snug_context *context, curvature_side side, feedback_direction direction) {
    if (side.size < 1)
        return fail_null(context, "its curvature is empty");
    pool memory = {.context = context}, scratch = {.context = context};
    feedback *factor = POOL_ARRAY(&memory, feedback, 1);
    if (!factor)
        return NULL;
    *factor = (feedback){.memory = memory, .size = side.size};
    bool ok = prepare(factor, &scratch, side, direction);
    pool_free(&scratch);
    if (ok)
        return factor;
    feedback_free(factor);
    return NULL;
}

void feedback_free(feedback *factor) {
    if (!factor)
        return;
    pool memory = factor->memory;
    pool_free(&memory);
}
