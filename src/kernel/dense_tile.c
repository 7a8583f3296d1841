#include "kernel/dense_tile.h"

#include "base/parallel.h"

#include <dnnl.h>

enum { SOURCE, WEIGHTS, DESTINATION, MATRICES };

/* oneDNN's matmul is up to twice as fast as its sgemm, but takes 20 µs to set up, and 1 ms for a new shape. */
enum { LEAST_MATMUL_WORK = 1 << 23 };

typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_memory_desc_t layouts[MATRICES];
    dnnl_memory_t matrices[MATRICES];
    dnnl_post_ops_t after;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
} handles;

static bool add_matrix(handles *dnnl, int role, void *values, int64_t rows, int64_t columns,
                       const dnnl_dims_t strides) {
    return dnnl_memory_desc_create_with_strides(&dnnl->layouts[role], 2, (dnnl_dims_t){rows, columns}, dnnl_f32,
                                                strides) == dnnl_success &&
           dnnl_memory_create(&dnnl->matrices[role], dnnl->layouts[role], dnnl->engine, values) == dnnl_success;
}

static bool add_operand(handles *dnnl, int role, operand matrix, int64_t rows, int64_t columns) {
    dnnl_dims_t strides = {matrix.transposed ? 1 : matrix.stride, matrix.transposed ? matrix.stride : 1};
    return add_matrix(dnnl, role, (void *)matrix.values, rows, columns, strides);
}

static bool execute(handles *dnnl, bool accumulate) {
    dnnl_exec_arg_t arguments[MATRICES] = {{DNNL_ARG_SRC, dnnl->matrices[SOURCE]},
                                           {DNNL_ARG_WEIGHTS, dnnl->matrices[WEIGHTS]},
                                           {DNNL_ARG_DST, dnnl->matrices[DESTINATION]}};
    return dnnl_post_ops_create(&dnnl->after) == dnnl_success &&
           (!accumulate || dnnl_post_ops_append_sum(dnnl->after, 1, 0, dnnl_data_type_undef) == dnnl_success) &&
           dnnl_primitive_attr_create(&dnnl->attributes) == dnnl_success &&
           dnnl_primitive_attr_set_post_ops(dnnl->attributes, dnnl->after) == dnnl_success &&
           dnnl_matmul_primitive_desc_create(&dnnl->description, dnnl->engine, dnnl->layouts[SOURCE],
                                             dnnl->layouts[WEIGHTS], NULL, dnnl->layouts[DESTINATION],
                                             dnnl->attributes) == dnnl_success &&
           dnnl_primitive_create(&dnnl->primitive, dnnl->description) == dnnl_success &&
           dnnl_stream_create(&dnnl->stream, dnnl->engine, dnnl_stream_default_flags) == dnnl_success &&
           dnnl_primitive_execute(dnnl->primitive, dnnl->stream, MATRICES, arguments) == dnnl_success &&
           dnnl_stream_wait(dnnl->stream) == dnnl_success;
}

static void release(handles *dnnl) {
    dnnl_primitive_destroy(dnnl->primitive);
    dnnl_primitive_desc_destroy(dnnl->description);
    dnnl_primitive_attr_destroy(dnnl->attributes);
    dnnl_post_ops_destroy(dnnl->after);
    for (int role = 0; role < MATRICES; role++) {
        dnnl_memory_destroy(dnnl->matrices[role]);
        dnnl_memory_desc_destroy(dnnl->layouts[role]);
    }
    dnnl_stream_destroy(dnnl->stream);
    dnnl_engine_destroy(dnnl->engine);
}

static bool matmul(const matrix_product *tile) {
    handles dnnl = {0};
    bool ok = dnnl_engine_create(&dnnl.engine, dnnl_cpu, 0) == dnnl_success &&
              add_operand(&dnnl, SOURCE, tile->a, tile->rows, tile->depth) &&
              add_operand(&dnnl, WEIGHTS, tile->b, tile->depth, tile->columns) &&
              add_matrix(&dnnl, DESTINATION, tile->c, tile->rows, tile->columns, (dnnl_dims_t){tile->c_stride, 1}) &&
              execute(&dnnl, tile->accumulate);
    release(&dnnl);
    return ok;
}

static bool multiply(const matrix_product *tile) {
    if (tile->scale == 1 && !tile->a.transposed && tile->rows * tile->columns * tile->depth >= LEAST_MATMUL_WORK)
        return matmul(tile);
    return dnnl_sgemm(tile->a.transposed ? 'T' : 'N', tile->b.transposed ? 'T' : 'N', tile->rows, tile->columns,
                      tile->depth, tile->scale, tile->a.values, tile->a.stride, tile->b.values, tile->b.stride,
                      tile->accumulate ? 1.0F : 0.0F, tile->c, tile->c_stride) == dnnl_success;
}

bool dense_tile_product(snug_context *context, matrix_product tile) {
    int suspended = parallel_suspend();
    bool ok = multiply(&tile);
    parallel_resume(suspended);
    return ok || fail(context, "oneDNN could not multiply two matrices; memory may be short");
}
