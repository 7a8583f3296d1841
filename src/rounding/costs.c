/* What each type would cost, from a sample of rows.
 *
 * A row costs its weight under G, after feedback, times its own error under H. That error is close to proportional to
 * the row's size: the sum over its blocks of the largest squared weight times the block's curvature. Rows are drawn in
 * proportion to weight · size, so that the sample has only to find a ratio that hardly varies between rows. */
#include "rounding/tile.h"

#include "base/parallel.h"
#include "base/size.h"
#include "types/table.h"

#include <math.h>

typedef struct {
    snug_context *context;
    const rounding_problem *problem;
    double *block_weights; /* in the order of the columns */
    double *sizes;         /* at each place */
    float *largest;        /* weight, at each place */
    float largest_of_all;

    int64_t drawn;
    int64_t *rows;
    double *shares; /* the weight under G of all that a drawn row stands for */

    const int *types;
    double *costs;
} estimate;

static bool measure_rows(void *user, int64_t band, int worker) {
    (void)worker;
    const estimate *job = user;
    const rounding_problem *problem = job->problem;
    for (int64_t place = band * TILE_ROWS; place < MIN(problem->rows, (band + 1) * TILE_ROWS); place++) {
        const float *row = problem->weights + problem->over_rows->order[place] * problem->columns;
        for (int64_t first = 0; first < problem->columns; first += BLOCK_COLUMNS) {
            float largest = 0;
            int64_t end = MIN(problem->columns, first + BLOCK_COLUMNS);
#pragma omp simd reduction(max : largest)
            for (int64_t j = first; j < end; j++)
                largest = MAX(largest, fabsf(row[j]));
            job->sizes[place] += job->block_weights[first / BLOCK_COLUMNS] * largest * largest;
            job->largest[place] = MAX(job->largest[place], largest);
        }
    }
    return true;
}

static double importance(const estimate *job, int64_t place) {
    return job->problem->over_rows->weights[place] * job->sizes[place];
}

/* The importance from which a row is drawn for certain, such that `count` are drawn in all. */
static double certain_importance(const estimate *job, int64_t count) {
    double bar = INFINITY;
    for (int64_t certain_before = -1;;) {
        double rest = 0;
        int64_t certain = 0;
        for (int64_t place = 0; place < job->problem->rows; place++)
            if (importance(job, place) >= bar)
                certain++;
            else
                rest += importance(job, place);
        if (certain == certain_before || certain >= count || rest == 0)
            return bar;
        bar = rest / (double)(count - certain);
        certain_before = certain;
    }
}

/* Systematic sampling: evenly spaced marks along the running sum of the rows' chances. */
static void draw_rows(estimate *job, int64_t count) {
    const feedback *rows = job->problem->over_rows;
    double bar = certain_importance(job, count), due = 0.5;
    for (int64_t place = 0; place < job->problem->rows && job->drawn < count; place++) {
        double chance = fmin(importance(job, place) / bar, 1);
        due += chance;
        if (due < 1)
            continue;
        due -= 1;
        job->rows[job->drawn] = rows->order[place];
        job->shares[job->drawn++] = rows->weights[place] / chance;
    }
}

/* Float types get no feedback, so only H's diagonal counts. */
static bool float_row_costs(const estimate *job, pool *memory, int type, double *row_costs) {
    int64_t columns = job->problem->columns;
    float *bytes = POOL_ARRAY(memory, float, columns), *values = POOL_ARRAY(memory, float, columns);
    for (int64_t i = 0; !memory->failed && i < job->drawn; i++) {
        const float *row = job->problem->weights + job->rows[i] * columns;
        round_to_floats(row, columns, type, bytes);
        tensor_type_decode(type, bytes, values, columns);
        for (int64_t j = 0; j < columns; j++)
            row_costs[i] +=
                (double)job->problem->over_columns->diagonal[j] * (row[j] - values[j]) * (row[j] - values[j]);
    }
    return !memory->failed;
}

static bool estimate_type(void *user, int64_t index, int worker) {
    (void)worker;
    const estimate *job = user;
    const rounding_problem *problem = job->problem;
    int type = job->types[index];
    const block_encoder *encoder = type_entry_of(type)->encoder;
    float reach = encoder ? encoder_reach(encoder) : type == GGML_TYPE_F16 ? LARGEST_HALF : INFINITY;
    job->costs[index] = INFINITY;
    tensor_type layout = tensor_type_of(type);
    if (!tensor_type_fits(&layout, (int64_t[]){problem->columns, problem->rows}) || job->largest_of_all > reach)
        return true;
    pool memory = {.context = job->context};
    matrix_rounding sample = {.context = job->context,
                              .type = layout,
                              .encoder = encoder,
                              .weights = problem->weights,
                              .rows = job->drawn,
                              .columns = problem->columns,
                              .row_order = job->rows,
                              .over_columns = problem->over_columns,
                              .row_costs = POOL_ARRAY(&memory, double, job->drawn)};
    bool ok =
        sample.row_costs && (encoder ? round_tiles(&sample) : float_row_costs(job, &memory, type, sample.row_costs));
    double sum = 0;
    for (int64_t i = 0; ok && i < job->drawn; i++)
        sum += job->shares[i] * sample.row_costs[i];
    job->costs[index] = sum / 2 * problem->over_columns->scale * problem->over_rows->scale;
    pool_free(&memory);
    return ok;
}

static bool sample_problem(estimate *job, pool *memory, int64_t count) {
    const rounding_problem *problem = job->problem;
    job->block_weights = POOL_ARRAY(memory, double, divide_up(problem->columns, BLOCK_COLUMNS));
    job->sizes = POOL_ARRAY(memory, double, problem->rows);
    job->largest = POOL_ARRAY(memory, float, problem->rows);
    job->rows = POOL_ARRAY(memory, int64_t, count);
    job->shares = POOL_ARRAY(memory, double, count);
    if (memory->failed)
        return false;
    for (int64_t place = 0; place < problem->columns; place++)
        job->block_weights[problem->over_columns->order[place] / BLOCK_COLUMNS] +=
            problem->over_columns->weights[place];
    if (!parallel_for(job->context, divide_up(problem->rows, TILE_ROWS), measure_rows, job))
        return false;
    for (int64_t place = 0; place < problem->rows; place++)
        job->largest_of_all = MAX(job->largest_of_all, job->largest[place]);
    draw_rows(job, count);
    return true;
}

bool rounding_costs(snug_context *context, const rounding_problem *problem, const int *types, size_t type_count,
                    int64_t sample_rows, double *costs) {
    for (size_t i = 0; i < type_count; i++)
        if (!rounding_check(context, problem, types[i]))
            return false;
    pool memory = {.context = context};
    estimate job = {.context = context, .problem = problem, .types = types, .costs = costs};
    bool ok = sample_problem(&job, &memory, round_up(MAX(MIN(sample_rows, problem->rows), 1), STRIP_ROWS)) &&
              parallel_for(context, (int64_t)type_count, estimate_type, &job);
    pool_free(&memory);
    return ok;
}
