#include "kernel/dense.h"

#include "base/parallel.h"
#include "base/size.h"
#include "kernel/dense_bf16.h"

#include <dnnl.h>

enum { TILE_ROWS = 512, TILE_COLUMNS = 1024, GRAM_PANEL = 96 };

typedef struct {
    snug_context *context;
    matrix_product whole;
    int64_t tile_rows, tile_columns, across;
} tiling;

static const float *operand_at(operand matrix, int64_t row, int64_t column) {
    return matrix.values + (matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column);
}

static bool multiply_tile(void *user, int64_t index, int worker) {
    (void)worker;
    const tiling *job = user;
    matrix_product tile = job->whole;
    int64_t row = index / job->across * job->tile_rows, column = index % job->across * job->tile_columns;
    tile.rows = MIN(job->tile_rows, tile.rows - row);
    tile.columns = MIN(job->tile_columns, tile.columns - column);
    tile.a.values = operand_at(tile.a, row, 0);
    tile.b.values = operand_at(tile.b, 0, column);
    tile.c += row * tile.c_stride + column;

    int suspended = parallel_suspend();
    bool ok = tile.approximate
                  ? dense_bf16_product(job->context, &tile)
                  : dnnl_sgemm(tile.a.transposed ? 'T' : 'N', tile.b.transposed ? 'T' : 'N', tile.rows, tile.columns,
                               tile.depth, tile.scale, tile.a.values, tile.a.stride, tile.b.values, tile.b.stride,
                               tile.accumulate ? 1.0F : 0.0F, tile.c, tile.c_stride) == dnnl_success;
    parallel_resume(suspended);
    return ok || fail(job->context, "oneDNN could not multiply two matrices; memory may be short");
}

static int64_t even_tile(int64_t extent, int64_t most) {
    return round_up(divide_up(extent, divide_up(extent, most)), 16);
}

bool dense_product(snug_context *context, matrix_product work) {
    if (work.rows == 0 || work.columns == 0)
        return true;
    work.scale = work.scale == 0 ? 1 : work.scale;
    work.approximate = work.approximate && work.scale == 1 && dense_has_bf16(context);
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
    panel.a.values += first;
    panel.c += first * panel.c_stride;
    return dense_product(job->context, panel);
}

bool dense_add_gram(snug_context *context, const float *x, int64_t count, int64_t size, float *gram, bool approximate) {
    int64_t panel = size > 2048 || (approximate && dense_has_bf16(context)) ? 2 * GRAM_PANEL : GRAM_PANEL;
    matrix_product whole = {size, size, count, transposed(x, size), plain(x, size), gram, size, 1, true, approximate};
    tiling job = {context, whole, panel, size, divide_up(size, panel)};
    return count == 0 || parallel_for(context, job.across, add_gram_panel, &job);
}

bool dense_has_bf16(const snug_context *context) {
    int native = dnnl_cpu_isa_avx512_core_bf16;
    return context->cpu == CPU_AVX512 && ((int)dnnl_get_effective_cpu_isa() & native) == native;
}
