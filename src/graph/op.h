/* One step of a graph, forwards or backwards. A reverse rule adds to its inputs' gradients, each of which is laid out
 * exactly like its value; so views need no rules. */
#pragma once

#include "graph/expand.h"
#include "kernel/rows.h"

#include <string.h>

/* Attention, fused by snug, borrows this op's number. Its inputs are query, key, value, mask and sinks. */
#define OP_ATTENTION GGML_OP_FLASH_ATTN_EXT

typedef struct {
    char *data; /* NULL: no such input, or no gradient is wanted */
    int64_t ne[4];
    size_t nb[4];
    enum ggml_type type;
} view;

/* What one thread reuses from op to op. Start with zeros. */
typedef struct {
    pool memory;
    float *values;
    int64_t capacity;
} scratch;

typedef struct {
    scratch general, rope, expert;
    struct {
        int32_t parameters[GGML_MAX_OP_PARAMS / sizeof(int32_t)];
        const void *positions, *factors;
    } rope_key;
} workspace;

typedef struct {
    snug_context *context;
    const row_kernels *kernels;
    workspace *space;
    const struct ggml_tensor *tensor; /* for the op and its parameters */
    view out, in[GGML_MAX_SRC];
    view out_gradient, in_gradient[GGML_MAX_SRC];
    const model_tensor *table; /* a weight that is read as it is stored: a look-up's, or streamed experts */
    bool table_is_mapped;      /* so its pages may be let go */
    int activation_block;      /* see tensor_type.h */
    const expanded_weight
        *weight; /* of a product with one, in place of the first input's data. Streamed, it has none */
} op_call;

typedef bool op_step(const op_call *call);

typedef struct {
    op_step *forward;
    op_step *reverse;      /* NULL: there is no rule */
    bool is_constant;      /* small changes to its inputs do not change it */
    bool reverse_reads_in; /* so the values must be kept */
    bool reverse_reads_out;
} op_rule;

op_rule op_rule_for(const struct ggml_tensor *tensor);

/* Room for `count` floats, valid until the next call. */
float *scratch_floats(snug_context *context, scratch *space, int64_t count);
void workspace_free(workspace *space);

static inline float op_parameter(const op_call *call, int index) {
    float value;
    memcpy(&value, &call->tensor->op_params[index], sizeof value);
    return value;
}

static inline int64_t view_rows(const view *v) {
    return v->ne[1] * v->ne[2] * v->ne[3];
}

static inline bool view_has_float_rows(const view *v) {
    return v->type == GGML_TYPE_F32 && (v->nb[0] == sizeof(float) || v->ne[0] == 1);
}

/* Indices wrap around, which is how ggml broadcasts. */
static inline float *view_row(const view *v, int64_t i1, int64_t i2, int64_t i3) {
    return (float *)(v->data + (i1 < v->ne[1] ? i1 : i1 % v->ne[1]) * v->nb[1] +
                     (i2 < v->ne[2] ? i2 : i2 % v->ne[2]) * v->nb[2] + (i3 < v->ne[3] ? i3 : i3 % v->ne[3]) * v->nb[3]);
}

/* The row of `v` that meets row number `row` of `shape`. */
static inline float *view_row_like(const view *v, const view *shape, int64_t row) {
    int64_t matrix = row / shape->ne[1];
    return view_row(v, row - matrix * shape->ne[1], matrix % shape->ne[2], matrix / shape->ne[2]);
}

static inline float *view_element(const view *v, float *row, int64_t i0) {
    return (float *)((char *)row + (i0 < v->ne[0] ? i0 : i0 % v->ne[0]) * v->nb[0]);
}

static inline int64_t view_index(const view *v, int64_t i0, int64_t i1, int64_t i2) {
    const void *at = view_element(v, view_row(v, i1, i2, 0), i0);
    return v->type == GGML_TYPE_I64 ? *(const int64_t *)at : *(const int32_t *)at;
}

static inline int64_t view_stride(const view *v) {
    return v->ne[1] > 1 ? (int64_t)(v->nb[1] / sizeof(float)) : v->ne[0];
}
