/* Dense algebra on row-major floats: the only door to oneDNN. Work is cut into tiles by its shape alone, so
 * the bits do not depend on the number of threads. Each function uses all cores, or one inside parallel_for. */
#pragma once

#include "base/context.h"

typedef struct {
    const float *values;
    int64_t stride; /* between stored rows */
    bool transposed;
    const uint16_t *bf16; /* in place of `values`; only with dense_has_bf16, and a scale of 1 */
} operand;

static inline operand plain(const float *values, int64_t stride) {
    return (operand){values, stride, false, NULL};
}

static inline operand transposed(const float *values, int64_t stride) {
    return (operand){values, stride, true, NULL};
}

/* c[rows × columns] (+)= scale · a[rows × depth] · b[depth × columns] */
typedef struct {
    int64_t rows, columns, depth;
    operand a, b;
    float *c;
    int64_t c_stride;
    float scale; /* 0 stands for 1 */
    bool accumulate;
    bool approximate; /* bf16 where the processor has it: good for curvature, never for a reported figure */
} matrix_product;

bool dense_product(snug_context *context, matrix_product work);
/* Adds xᵀx to the lower triangle of gram[size × size], for x[count × size]. Entries above the diagonal are spoiled. */
bool dense_add_gram(snug_context *context, const float *x, int64_t count, int64_t size, float *gram);
bool dense_has_bf16(const snug_context *context);
void widen_bf16(float *out, const uint16_t *values, int64_t count);
