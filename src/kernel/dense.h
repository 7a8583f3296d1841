/* Dense algebra on row-major floats: the only door to oneDNN. Work is cut into tiles by its shape alone, so
 * the bits do not depend on the number of threads. Each function uses all cores, or one inside parallel_for. */
#pragma once

#include "base/context.h"

typedef struct {
    const float *values;
    int64_t stride; /* between stored rows */
    bool transposed;
} operand;

static inline operand plain(const float *values, int64_t stride) {
    return (operand){values, stride, false};
}

static inline operand transposed(const float *values, int64_t stride) {
    return (operand){values, stride, true};
}

static inline operand turned(operand matrix) {
    return (operand){matrix.values, matrix.stride, !matrix.transposed};
}

/* The part that begins at that row and column. */
static inline operand operand_from(operand matrix, int64_t row, int64_t column) {
    matrix.values += matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column;
    return matrix;
}

/* c[rows × columns] (+)= scale · a[rows × depth] · b[depth × columns] */
typedef struct {
    int64_t rows, columns, depth;
    operand a, b;
    float *c;
    int64_t c_stride;
    float scale; /* 0 stands for 1 */
    bool accumulate;
} matrix_product;

bool dense_product(snug_context *context, matrix_product work);
/* Adds xᵀx to the lower triangle of gram[size × size], for x[count × size]. Entries above the diagonal are spoiled. */
bool dense_add_gram(snug_context *context, const float *x, int64_t count, int64_t size, float *gram);
