/* A matrix of floats that is multiplied many times while parts of it change. Where the precision asked for allows whole
 * numbers, a packed copy is multiplied in its place. */
#pragma once

#include "base/pool.h"
#include "kernel/packed.h"

/* Parts begin at multiples of this along the depth, and of PACKED_VECTOR_STEP among a right operand's vectors or
 * PANEL_VECTORS among a left one's. */
enum { QUICK_DEPTH_STEP = 128 };

typedef struct {
    int64_t first, count;
} extent;

typedef struct {
    operand floats;       /* a row for each vector */
    packed_matrix packed; /* without bytes where there is no copy */
} quick_matrix;

/* For a matrix whose diagonal is raised by this share. That bounds its condition, and so how far errors can grow. */
product_precision precision_for_damping(const snug_context *context, double damping, double least_for_rough);

uint64_t quick_bytes(const snug_context *context, product_precision precision, int64_t vectors, int64_t depth);
/* The copy starts empty. */
bool quick_start(pool *memory, product_precision precision, operand_side side, operand floats, int64_t vectors,
                 int64_t depth, quick_matrix *out);
/* Brings a part of the copy up to date, on the calling thread. */
void quick_refresh(const snug_context *context, const quick_matrix *matrix, extent vectors, extent depth);
/* Swaps vectors of the copy, up to that depth. */
void quick_swap(const quick_matrix *matrix, int64_t a, int64_t b, int64_t count, int64_t depth);

/* c = the dot products of some of the left vectors with the first `columns` right ones, up to that depth. */
typedef struct {
    const quick_matrix *left, *right;
    extent rows;
    int64_t columns, depth;
    float *c;
    int64_t c_stride;
} quick_product;

bool quick_multiply(snug_context *context, quick_product work);
/* The same, where `c` holds the products up to the depth `from` already. */
bool quick_multiply_from(snug_context *context, int64_t from, quick_product work);
