#include "kernel/dense.h"

#include "base/parallel.h"
#include "base/size.h"
#include "kernel/dense_tile.h"

enum { TILE_ROWS = 512, TILE_COLUMNS = 2048, TILE_DEPTH = 1024, GRAM_PANEL = 128 };

typedef struct {
    snug_context *context;
    matrix_product whole;
    int64_t tile_rows, tile_columns, across;
} tiling;

static int64_t even_tile(int64_t extent, int64_t most) {
    return round_up(divide_up(extent, divide_up(extent, most)), 64);
}

static bool multiply_tile(void *user, int64_t index, int worker) {
    (void)worker;
    const tiling *job = user;
    matrix_product tile = job->whole;
    int64_t row = index / job->across * job->tile_rows, column = index % job->across * job->tile_columns;
    tile.rows = MIN(job->tile_rows, tile.rows - row);
    tile.columns = MIN(job->tile_columns, tile.columns - column);
    tile.c += row * tile.c_stride + column;
    int64_t step = even_tile(MAX(job->whole.depth, 1), TILE_DEPTH), done = 0;
    do {
        tile.depth = MIN(step, job->whole.depth - done);
        tile.a = operand_from(job->whole.a, row, done);
        tile.b = operand_from(job->whole.b, done, column);
        if (!dense_tile_product(job->context, tile))
            return false;
        tile.accumulate = true;
    } while ((done += step) < job->whole.depth);
    return true;
}

bool dense_product(snug_context *context, matrix_product work) {
    if (work.rows == 0 || work.columns == 0)
        return true;
    work.scale = work.scale == 0 ? 1 : work.scale;
    tiling job = {context, work, even_tile(work.rows, TILE_ROWS), even_tile(work.columns, TILE_COLUMNS), 0};
    job.across = divide_up(work.columns, job.tile_columns);
    return parallel_for(context, divide_up(work.rows, job.tile_rows) * job.across, multiply_tile, &job);
}

static bool add_gram_panel(void *user, int64_t index, int worker) {
    (void)worker;
    const tiling *job = user;
    matrix_product panel = job->whole;
    /* The longest panels go first, so that the last tasks are short. */
    int64_t first = (job->across - 1 - index) * job->tile_rows;
    panel.rows = MIN(job->tile_rows, panel.rows - first);
    panel.columns = first + panel.rows;
    panel.a = operand_from(panel.a, first, 0);
    panel.c += first * panel.c_stride;
    return dense_product(job->context, panel);
}

bool dense_add_gram(snug_context *context, const float *x, int64_t count, int64_t size, float *gram) {
    int64_t panel = size > 1024 ? 2 * GRAM_PANEL : GRAM_PANEL;
    matrix_product whole = {size, size, count, transposed(x, size), plain(x, size), gram, size, 1, .accumulate = true};
    tiling job = {context, whole, panel, size, divide_up(size, panel)};
    return count == 0 || parallel_for(context, job.across, add_gram_panel, &job);
}
