/* Matrices packed as whole numbers (integer.h), and their products. Like dense.h's, each function uses all cores, or
 * one inside parallel_for, and its bits do not depend on their number. */
#pragma once

#include "kernel/dense.h"
#include "kernel/integer.h"

#include <string.h>

/* How a product's two sides are packed. A block of 0 means that floats are as quick on this processor. */
typedef struct {
    integer_form left, right;
} integer_arithmetic;

typedef enum {
    PRECISION_FULL, /* f32, as every reported figure needs */
    PRECISION_FINE, /* 12 bits or more: good for the difference between two models */
    PRECISION_ROUGH /* 8 bits, or 7 with short sums: good for curvature */
} product_precision;

integer_arithmetic integers_for(const snug_context *context, product_precision precision);
/* The left side is rounded just as ggml's CPU kernels round activations, in blocks of 32 or 256. The right one keeps
 * 16 bits. */
integer_arithmetic integers_for_activations(const snug_context *context, int block);
/* For results and for the names of caches: what rough products are made of here. */
const char *rough_products_name(const snug_context *context);

typedef enum { RIGHT_OPERAND, LEFT_OPERAND } operand_side;

typedef struct {
    integer_form form;
    int64_t vectors, depth;
    char *bytes; /* the caller's, aligned to 64 */
    operand_side side;
} packed_matrix;

/* A right operand's vectors come in runs of this many. */
enum { PACKED_VECTOR_STEP = 2 * PANEL_VECTORS };

uint64_t packed_bytes(packed_matrix shape);
/* Some of its vectors, from the start of a run on, or of a panel in a left operand. */
packed_matrix packed_vectors(packed_matrix whole, int64_t first, int64_t count);
/* Fills `count` places of all vectors on the calling thread, from the start of a block on. `from` has a row for each
 * vector, and begins at that place. */
void pack_part(const snug_context *context, packed_matrix into, int64_t first, int64_t count, operand from);
/* The same vectors from a place on, which starts a block. It keeps the depth of the whole. */
packed_matrix packed_from(packed_matrix whole, int64_t place);
/* Swaps `count` vectors from `a` on with those from `b` on, in the blocks that lie wholly within that depth. */
void packed_swap(packed_matrix matrix, int64_t a, int64_t b, int64_t count, int64_t depth);

/* c (+)= the dot products of the left vectors with the right ones. `depth` ends with a block, or with the vectors. */
typedef struct {
    packed_matrix left, right;
    int64_t depth;
    float *c;
    int64_t c_stride;
    bool accumulate;
} packed_product;

bool multiply_packed(snug_context *context, packed_product work);
/* The same for `work.a`, which is packed in that form first. `work.b` is not used. */
bool multiply_by_packed(snug_context *context, matrix_product work, integer_form form, packed_matrix right);

/* dense_product, with a scale of 1, at that precision. */
bool multiply_at(snug_context *context, product_precision precision, matrix_product work);

/* As dense_add_gram, but good only for curvature. Row i of x counts `factors[i]` times as large; NULL stands for ones.
 */
bool add_rough_gram(snug_context *context, const float *x, const float *factors, int64_t count, int64_t size,
                    float *gram);

/* Gives `add` a copy of x with the factors applied. */
typedef bool gram_adder(snug_context *context, const float *x, int64_t count, int64_t size, float *gram);
bool add_scaled_gram(snug_context *context, gram_adder *add, const float *x, const float *factors, int64_t count,
                     int64_t size, float *gram);

/* The two do not overlap. */
static inline void swap_bytes(void *a, void *b, size_t count) {
    char held[256];
    for (size_t done = 0; done < count; done += sizeof held) {
        size_t step = MIN(sizeof held, count - done);
        memcpy(held, (char *)a + done, step);
        memcpy((char *)a + done, (char *)b + done, step);
        memcpy((char *)b + done, held, step);
    }
}
