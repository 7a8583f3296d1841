/* Polishing: coordinate descent over a band of rows that is rounded already.
 *
 * Feedback lets later weights make up for earlier ones. A polish lets each level, and each scale, answer to all the
 * others: it moves down the gradient E H of its row's cost. Rows must stand alone: the lanes of a strip move at once,
 * and under a full G they overshoot together. */
#include "rounding/tile.h"

/* The 32 rows that one block gives to R, where RᵀR = (I + F) S (I + F)ᵀ. */
static bool add_root_rows(snug_context *context, const feedback *columns, int64_t first, float *rows) {
    const block_metric *metric = &columns->metrics[SPANS_OF_32][first / BLOCK_COLUMNS];
    for (int to = 0; to < BLOCK_COLUMNS; to++)
        for (int from = 0; from <= to; from++)
            rows[to * columns->size + first + metric->order[from]] =
                sqrtf(metric->pivots[to]) * (from < to ? metric->feedback[to][from] : 1);
    return dense_product(context,
                         (matrix_product){BLOCK_COLUMNS, first, BLOCK_COLUMNS, plain(rows + first, columns->size),
                                          transposed(columns->passed + first, columns->stride), rows,
                                          .c_stride = columns->size});
}

/* From the lower triangle, by squares, to stay in the cache. */
static void mirror(const float *lower, int64_t size, float *whole, int64_t stride) {
    for (int64_t top = 0; top < size; top += BLOCK_COLUMNS)
        for (int64_t left = 0; left <= top; left += BLOCK_COLUMNS)
            for (int64_t i = top; i < top + BLOCK_COLUMNS; i++)
                for (int64_t j = left; j < MIN(left + BLOCK_COLUMNS, i + 1); j++)
                    whole[i * stride + j] = whole[j * stride + i] = lower[i * size + j];
}

bool restore_curvature(pool *memory, const feedback *columns, quick_matrix *out) {
    pool scratch = {.context = memory->context};
    int64_t size = columns->size;
    /* The root lies where the result will. */
    float *root = POOL_ARRAY(memory, float, size * columns->stride),
          *lower = POOL_ARRAY(&scratch, float, (size * size));
    bool ok = root && lower;
    for (int64_t first = 0; ok && first < size; first += BLOCK_COLUMNS)
        ok = add_root_rows(memory->context, columns, first, root + first * size);
    ok = ok && (columns->precision == PRECISION_ROUGH ? add_rough_gram(memory->context, root, NULL, size, size, lower)
                                                      : dense_add_gram(memory->context, root, size, size, lower));
    if (ok)
        mirror(lower, size, root, columns->stride);
    pool_free(&scratch);
    ok = ok && quick_start(memory, columns->precision, LEFT_OPERAND, plain(root, columns->stride), size, size, out);
    if (ok)
        quick_refresh(memory->context, out, (extent){0, size}, (extent){0, size});
    return ok;
}

static void add_to_strip(float *restrict sum, const float *restrict more) {
    for (int row = 0; row < STRIP_ROWS; row++)
        sum[row] += more[row];
}

static void total_spans(const level_grid *grid, polish_step *step) {
    for (int j = 0; j < BLOCK_COLUMNS; j++) {
        const float *row = step->curvature + j * step->stride + j / grid->span * grid->span;
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < grid->span; i++)
            sum += row[i];
        step->span_totals[j / grid->span] += sum;
    }
}

static void polish_tile(const matrix_rounding *job, const level_grid *grid, const rounded_band *band,
                        int64_t first_column, float eagerness, polish_space *space) {
    const round_kernels *kernels = KERNELS(round_kernels, job->context->cpu);
    int64_t stride = job->over_columns->stride;
    const float *corner = band->curvature->floats.values + first_column * (stride + 1);
    int64_t width = MIN(TILE_COLUMNS, job->columns - first_column);
    polish_step steps[TILE_COLUMNS / BLOCK_COLUMNS];
    for (int64_t first = 0; first < width; first += BLOCK_COLUMNS) {
        steps[first / BLOCK_COLUMNS] = (polish_step){corner + first * (stride + 1), stride, eagerness, {0}};
        total_spans(grid, &steps[first / BLOCK_COLUMNS]);
    }
    for (int64_t within = 0; within < band->rows; within += STRIP_ROWS) {
        stored_block *blocks = band->blocks + (within / STRIP_ROWS * job->columns + first_column) / BLOCK_COLUMNS;
        for (int64_t j = 0; j < width; j++)
            memcpy(space->changes[j], space->gradients[j] + within, sizeof(strip));
        for (int64_t first = 0; first < width; first += BLOCK_COLUMNS) {
            kernels->feed(space->changes + first, (strided){corner + first, stride, 1}, space->changes[0], STRIP_ROWS,
                          first);
            kernels->polish_block(grid, &steps[first / BLOCK_COLUMNS], &blocks[first / BLOCK_COLUMNS],
                                  space->changes + first);
        }
        for (int64_t j = 0; j < width; j++)
            add_to_strip(band->errors + (first_column + j) * TILE_ROWS + within, space->changes[j]);
    }
}

bool polish_band(const matrix_rounding *job, const level_grid *grid, const rounded_band *band, float eagerness,
                 polish_space *space) {
    for (int64_t first = 0; first < job->columns; first += TILE_COLUMNS) {
        extent tile = {first, MIN(TILE_COLUMNS, job->columns - first)};
        if (!quick_multiply(job->context, (quick_product){band->curvature, band->quick_errors, tile, band->rows,
                                                          job->columns, space->gradients[0], TILE_ROWS}))
            return false;
        polish_tile(job, grid, band, first, eagerness, space);
        quick_refresh(job->context, band->quick_errors, (extent){0, band->rows}, tile);
    }
    return true;
}
