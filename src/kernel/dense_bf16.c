#include "kernel/dense_bf16.h"

#include <dnnl.h>
#include <stdlib.h>
#include <string.h>

enum { SOURCE, WEIGHTS, DESTINATION, MATRICES };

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

/* Cloned, since the rest of this file is compiled for any x86-64. */
#if defined(__x86_64__)
__attribute__((target_clones("arch=skylake-avx512", "default")))
#endif
static void narrow_row(uint16_t *out, const float *values, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        out[i] = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
}

static bool add_matrix(handles *dnnl, int role, dnnl_data_type_t type, void *values, int64_t rows, int64_t columns,
                       const dnnl_dims_t strides) {
    return dnnl_memory_desc_create_with_strides(&dnnl->layouts[role], 2, (dnnl_dims_t){rows, columns}, type, strides) ==
               dnnl_success &&
           dnnl_memory_create(&dnnl->matrices[role], dnnl->layouts[role], dnnl->engine, values) == dnnl_success;
}

static bool add_operand(handles *dnnl, int role, operand matrix, int64_t rows, int64_t columns, uint16_t *narrowed) {
    int64_t stored_rows = matrix.transposed ? columns : rows, length = matrix.transposed ? rows : columns;
    for (int64_t row = 0; row < stored_rows; row++)
        narrow_row(narrowed + row * length, matrix.values + row * matrix.stride, length);
    dnnl_dims_t strides = {matrix.transposed ? 1 : length, matrix.transposed ? length : 1};
    return add_matrix(dnnl, role, dnnl_bf16, narrowed, rows, columns, strides);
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

bool dense_bf16_product(snug_context *context, const matrix_product *tile) {
    handles dnnl = {0};
    uint16_t *narrowed = malloc((tile->rows + tile->columns) * tile->depth * sizeof *narrowed);
    if (!narrowed)
        return fail(context, "out of memory");
    bool ok = dnnl_engine_create(&dnnl.engine, dnnl_cpu, 0) == dnnl_success &&
              add_operand(&dnnl, SOURCE, tile->a, tile->rows, tile->depth, narrowed) &&
              add_operand(&dnnl, WEIGHTS, tile->b, tile->depth, tile->columns, narrowed + tile->rows * tile->depth) &&
              add_matrix(&dnnl, DESTINATION, dnnl_f32, tile->c, tile->rows, tile->columns,
                         (dnnl_dims_t){tile->c_stride, 1}) &&
              execute(&dnnl, tile->accumulate);
    release(&dnnl);
    free(narrowed);
    return ok;
}
