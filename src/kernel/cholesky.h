/* A block LDL factorization that chooses its own order, for error feedback and for solving.
 *
 * In that order A = (I + F) S (I + F)ᵀ, where S is block diagonal and F lies strictly above it. For a row vector e,
 * e A eᵀ = Σ z S zᵀ over the blocks of z = e + e F: each block's error, plus what earlier blocks pass on to it.
 * The determinant of S is fixed, so its trace is least when its blocks are alike. The order is therefore built from the
 * end, each time taking the indices that those already taken explain best. */
#pragma once

#include "kernel/packed.h"

enum { CHOLESKY_LARGEST_BLOCK = 32 };

/* Where a row of a matrix's lower triangle starts. A packed matrix holds nothing else. */
static inline int64_t triangle_row(int64_t size, bool is_packed, int64_t row) {
    return is_packed ? row * (row + 1) / 2 : row * size;
}

typedef struct {
    /* A has `diagonal` on its diagonal and scale · matrix off it. Only the lower triangle is read. */
    const float *matrix, *diagonal;
    bool is_packed;
    double scale;
    const float *couplings; /* [size]: more factors off the diagonal, of an entry's row and column; may be NULL */
    int64_t size;
    int64_t padded; /* a multiple of `block`; the indices from `size` on stand alone, and come last */
    int64_t block;
    int64_t run;                 /* neighbours that stay together and in order: 1 or `block` */
    int64_t nest;                /* longer runs that stay together; 0 for none */
    product_precision precision; /* of the long sums; unless it is full, `block` is a multiple of PANEL_VECTORS */

    int64_t *order;  /* [padded] */
    float *feedback; /* F, [padded × padded]; only the part above the diagonal blocks means anything */
    int64_t stride;  /* between its rows */
    float *blocks;   /* S, [padded / block][block × block] */
    bool definite;   /* when false, the other results mean nothing */
} block_factors;

/* Lets something else multiply the columns of L that lie in whole spans. It fills explained[(padded - first) × block]
 * with the products of the rows from `first` on, as `feedback` holds them meanwhile, and the first `block` of those. */
typedef struct {
    int64_t span; /* a multiple of 128; 0 for none */
    bool (*explain)(void *user, int64_t first, float *explained);
    void *user;
} settled_columns;

bool cholesky_by_blocks(snug_context *context, block_factors *factors, settled_columns far);
/* Replaces rows[count × size] by their product with the inverse of A, from its definite factors. */
bool cholesky_solve(snug_context *context, const block_factors *factors, float *rows, int64_t count);
