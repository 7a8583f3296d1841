/* Damps and factors one side of the curvature (LDLQ: Chee, Cai, Kuleshov and De Sa, 2023). */
#include "rounding/feedback.h"

#include "base/parallel.h"
#include "base/random.h"
#include "base/size.h"
#include "kernel/cholesky.h"
#include "kernel/rows.h"
#include "rounding/far.h"

#include <math.h>
#include <stdlib.h>

/* The diagonal gains damping · (itself + floor · its median). Inputs that were quiet in the sample are louder in other
 * text, so an H from a sample has a higher floor. */
static const float DAMPING[] = {[OVER_COLUMNS] = 0.05F, [OVER_ROWS] = 0.1F}, MOST_DAMPING = 100;
static const float FLOOR = 0.1F, SAMPLE_FLOOR = 1.5F;
/* Where most entries are nearly dead, the median is no guide to the live ones. This share of the 70th percentile is. */
static const float LEAST_TYPICAL_SHARE = 1.0F / 32;
/* Feedback may multiply the squared error of plain rounding by this much: on average, and at any one place. */
static const double MOST_MEAN_GROWTH = 4, MOST_GROWTH = 32;
/* A giant has so many times the median on the diagonal. Loosening its ties must divide the growth by this much. */
static const float GIANT = 128, LEAST_HELP = 2;
static const int SHORTEST_RUNS[] = {[SPANS_OF_32] = 32, [SPANS_OF_16] = 16, [GROUPS] = 4};
/* Keeps the rows of a wide matrix out of each other's cache sets. */
enum { STRIDE_PADDING = 16 };
enum { GROWTH_TRIALS = 16 };
/* The least damping that leaves room for rough products: in the factoring, whose errors add up, and with the factor. */
static const double ROUGH_FACTORING = 0.2, ROUGH_FEEDBACK = 0.03;

static int by_value(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static float diagonal_entry(curvature_side side, int64_t i) {
    return side.matrix     ? side.matrix[triangle_row(side.size, side.is_packed, i) + i]
           : side.diagonal ? side.diagonal[i]
                           : 1;
}

/* Scales the diagonal to a mean of one, and finds the median of its live entries. */
static bool normalise(feedback *factor, curvature_side side, float *median) {
    float *diagonal = factor->diagonal;
    double sum = 0;
    for (int64_t i = 0; i < side.size; i++) {
        if (!isfinite(diagonal_entry(side, i)))
            return fail_as(factor->memory.context, ERROR_NOT_FINITE, "its curvature is not finite");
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
    *median = fmaxf(fmaxf(factor->weights[live / 2], LEAST_TYPICAL_SHARE * factor->weights[live * 7 / 10]), 1e-12F);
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
        if (!factor->metrics[kind] && !(factor->metrics[kind] = POOL_ARRAY(&factor->memory, block_metric, count)))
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

/* What rounding would leave in one block or strip, given random signs for its own errors. */
static void imitate_rounding(const block_metric *metric, int64_t count, uint64_t *seed, float *errors) {
    for (int64_t to = 0; to < count; to++) {
        float error = random_next(seed) & 1 ? 1 : -1;
        for (int64_t from = 0; metric && from < to; from++)
            error -= metric->feedback[to][from] * errors[metric->order[from]];
        errors[metric ? metric->order[to] : to] = error;
    }
}

/* Feedback moves errors to where the curvature calls them free, and multiplies them on the way. The cost is quadratic
 * only for small changes, though: a norm after the product, a softmax or other text makes large ones dear anywhere.
 * Gives how many times the growth exceeds its limits, or a negative number after fail(). */
static double excess_growth(const feedback *factor, int64_t block, int64_t padded) {
    const row_kernels *kernels = KERNELS(row_kernels, factor->memory.context->cpu);
    pool memory = {.context = factor->memory.context};
    float *received = POOL_ARRAY(&memory, float, GROWTH_TRIALS *padded), *growth = POOL_ARRAY(&memory, float, padded);
    uint64_t seed = 1;
    for (int64_t first = 0, next = block; !memory.failed && first < padded; first = next, next += block) {
        const block_metric *metric = block == BLOCK_COLUMNS ? &factor->metrics[SPANS_OF_32][first / block] : NULL;
        for (float *trial = received; trial < received + GROWTH_TRIALS * padded; trial += padded) {
            float errors[BLOCK_COLUMNS];
            imitate_rounding(metric, block, &seed, errors);
            for (int64_t place = first; place < next; place++) {
                float error = errors[place - first] - trial[place];
                growth[place] += error * error / GROWTH_TRIALS;
                kernels->add_scaled(trial + next, factor->passed + place * factor->stride + next, error, padded - next);
            }
        }
    }
    double sum = 0, most = 0;
    for (int64_t place = 0; !memory.failed && place < factor->size; place++) {
        sum += growth[place];
        most = MAX(most, growth[place]);
    }
    double excess = memory.failed ? -1 : fmax(sum / (double)factor->size / MOST_MEAN_GROWTH, most / MOST_GROWTH);
    pool_free(&memory);
    return excess;
}

static bool pack_super_block(void *user, int64_t index, int worker) {
    (void)worker;
    const feedback *factor = user;
    int64_t first = index * SUPER_BLOCK_COLUMNS;
    quick_refresh(factor->memory.context, &factor->received,
                  (extent){first, MIN(SUPER_BLOCK_COLUMNS, factor->size - first)}, (extent){0, first});
    return true;
}

static bool pack_received(feedback *factor) {
    factor->precision = precision_for_damping(factor->memory.context, factor->damping, ROUGH_FEEDBACK);
    return quick_start(&factor->memory, factor->precision, LEFT_OPERAND, transposed(factor->passed, factor->stride),
                       factor->size, factor->size, &factor->received) &&
           parallel_for(factor->memory.context, divide_up(factor->size, SUPER_BLOCK_COLUMNS), pack_super_block, factor);
}

/* The search for a factor whose errors grow no more than they may. */
typedef struct {
    float median, least;  /* of the diagonal, and its floor */
    float loudest;        /* a place above it on the diagonal is tied to the others as if it were this high */
    double excess_before; /* from before `loudest` was last lowered, while that is on trial; else 0 */
    float loudest_before;
    bool may_lower;
    float *couplings;
} restraint;

/* A few giant places make all the others seem free, and a floor high enough to stop that would drown the others' true
 * curvature. So the giants' ties are loosened first, for as long as that helps. Then the floor rises, which reins in
 * the light places and leaves the heavy ones as they were. */
static void restrain(restraint *self, const feedback *factor, double excess) {
    if (self->excess_before > 0 && excess > self->excess_before / LEAST_HELP) {
        self->loudest = self->loudest_before;
        self->may_lower = false;
        excess = self->excess_before;
    }
    float top = 0;
    for (int64_t i = 0; i < factor->size; i++)
        top = fmaxf(top, fminf(factor->diagonal[i], self->loudest));
    bool lowers = self->may_lower && top > GIANT * self->median;
    self->excess_before = lowers ? excess : 0;
    self->loudest_before = self->loudest;
    if (lowers)
        self->loudest = fmaxf(top / (float)fmax(2 * excess, 4), (float)MOST_GROWTH * self->median);
    else
        self->least *= (float)fmin(fmax(excess, 3), 100);
    for (int64_t i = 0; i < factor->size; i++)
        self->couplings[i] = factor->diagonal[i] > self->loudest ? sqrtf(self->loudest / factor->diagonal[i]) : 1;
}

static bool factor_matrix(feedback *factor, pool *scratch, curvature_side side, float median,
                          feedback_direction direction) {
    bool columns = direction == OVER_COLUMNS;
    int64_t block = columns ? BLOCK_COLUMNS : STRIP_ROWS, padded = round_up(factor->size, block);
    factor->stride = padded + STRIDE_PADDING;
    factor->passed = POOL_ARRAY(&factor->memory, float, padded * factor->stride);
    block_factors factors = {.matrix = side.matrix,
                             .is_packed = side.is_packed,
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
    restraint held = {median, median * (side.damping > 0 ? SAMPLE_FLOOR : FLOOR), INFINITY, .may_lower = true,
                      .couplings = POOL_ARRAY(scratch, float, factor->size)};
    if (!held.couplings)
        return false;
    for (;;) {
        if (damping > MOST_DAMPING || !isfinite(held.least))
            return fail_as(scratch->context, ERROR_NOT_FINITE,
                           "its curvature is not finite, or far from positive semi-definite");
        damp(factor, held.least, damping);
        factors.couplings = isfinite(held.loudest) ? held.couplings : NULL;
        factors.scale = 1 / (factor->scale * (1 + damping));
        factors.precision = precision_for_damping(scratch->context, damping, ROUGH_FACTORING);
        if (!far_cholesky(scratch->context, &factors))
            return false;
        if (!factors.definite) {
            damping *= 4;
            continue;
        }
        for (int64_t place = 0; place < factor->size; place++)
            factor->weights[place] = factors.blocks[place * block + place % block];
        double excess = !columns || make_metrics(factor, factors.blocks) ? excess_growth(factor, block, padded) : -1;
        if (excess <= 1)
            return excess >= 0 && (!columns || pack_received(factor));
        restrain(&held, factor, excess);
    }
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

feedback *feedback_tempered(const feedback *factor, feedback_direction direction) {
    pool memory = {.context = factor->memory.context};
    float *roots = POOL_ARRAY(&memory, float, factor->size);
    for (int64_t i = 0; roots && i < factor->size; i++)
        roots[i] = sqrtf(factor->diagonal[i]);
    feedback *tempered =
        roots ? feedback_new(memory.context, (curvature_side){factor->size, .diagonal = roots}, direction) : NULL;
    pool_free(&memory);
    return tempered;
}

void feedback_free(feedback *factor) {
    if (!factor)
        return;
    pool memory = factor->memory;
    pool_free(&memory);
}
