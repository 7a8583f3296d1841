/* Matrices packed as whole numbers (integer.h), and their products. Like dense.h's, each function uses all cores, or
 * one inside parallel_for, and its bits do not depend on their number. */
#pragma once

#include "kernel/dense.h"
#include "kernel/integer.h"

/* How a product's two sides are packed. A block of 0 means that floats are as quick on this processor. */
typedef struct {
    integer_form left, right;
} integer_arithmetic;

typedef enum {
    PRECISION_FULL, /* f32, as every reported figure needs */
    PRECISION_FINE, /* 12 bits or more: good for the difference between two models */
    PRECISION_ROUGH /* 8 bits: good for curvature */
} product_precision;

integer_arithmetic integers_for(const snug_context *context, product_precision precision);
/* The left side is rounded just as ggml's CPU kernels round activations, in blocks of 32 or 256. The right one keeps
 * 16 bits. */
integer_arithmetic integers_for_activations(const snug_context *context, int block);
/* For results and for the names of caches: what rough products are made of here. */
const char *rough_products_name(const snug_context *context);

typedef struct {
    integer_form form;
    int64_t vectors, depth;
    char *bytes; /* the caller's, aligned to 64 */
} packed_matrix;

/* A right operand's vectors come in runs of this many. */
enum { PACKED_VECTOR_STEP = 2 * PANEL_VECTORS };

uint64_t packed_bytes(packed_matrix shape);
/* Some of its vectors, from a multiple of PACKED_VECTOR_STEP on. */
packed_matrix packed_vectors(packed_matrix whole, int64_t first, int64_t count);

/* These two fill part of a right operand on the calling thread, from `count` contiguous rows. The rows are its vectors
 * from `first` on; or they are those places in all of its vectors, and then `first` is a multiple of the block. */
void pack_vectors(const snug_context *context, packed_matrix into, int64_t first, int64_t count, const float *rows);
void pack_places(const snug_context *context, packed_matrix into, int64_t first, int64_t count, const float *rows);

/* c[rows × right.vectors] (+)= the dot products of a's rows with the right operand's vectors. */
typedef struct {
    int64_t rows;
    const float *a;
    int64_t a_stride;
    integer_form a_form;
    packed_matrix right;
    float *c;
    int64_t c_stride;
    bool accumulate;
} packed_product;

bool packed_multiply(snug_context *context, packed_product work);

/* As dense_add_gram, but good only for curvature. Row i of x counts `factors[i]` times as large; NULL stands for ones.
 */
bool add_rough_gram(snug_context *context, const float *x, const float *factors, int64_t count, int64_t size,
                    float *gram);
