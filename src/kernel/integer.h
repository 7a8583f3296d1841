/* Matrix products in whole numbers, which a processor takes two or four times as fast as floats. Each vector is cut
 * into blocks, and a block is a scale times whole numbers. Sums within a block are exact. See packed.h for their use.
 */
#pragma once

#include "kernel/simd.h"

enum { PANEL_VECTORS = 16, LONGEST_INTEGER_BLOCK = 256 };

/* Without dot products, x86 is quickest if a block's products of bytes stay in two sums of 16 bits: one for each word's
 * first two numbers, and one for its last two. A product of two vectors is at most that of their lengths, so neither
 * sum overflows if each such half of a block is at most this long, and 4 longer once its 64 numbers are rounded. */
enum { LONGEST_HALF = 177 };
/* The sum of two products saturates above these levels. */
enum { SHORT_SUM_LEVELS = 90 };

/* The two operands of a product have the same block and size, and block · their levels' product is below 2³¹. */
typedef struct {
    int block;       /* a multiple of 16. A vector's last block may be shorter */
    int size;        /* of a number, in bytes: 1 or 2 */
    int levels;      /* the number that a block's largest magnitude becomes, unless a half would be too long */
    bool half_scale; /* the scale is rounded to f16, as in ggml's Q8_0 */
    bool short_sums; /* for bytes, in blocks of at most 128 */
} integer_form;

/* x86 multiplies unsigned bytes by signed ones, so there a left operand's bytes are stored with this added. */
static inline int left_offset(integer_form form) {
#if defined(__x86_64__)
    return form.size == 1 ? form.levels + 1 : 0;
#else
    (void)form;
    return 0;
#endif
}

/* One block of each of a panel's vectors. A word holds four or two consecutive numbers of one vector. */
typedef struct {
    float scales[PANEL_VECTORS];    /* NaN if a value is not finite */
    int32_t offsets[PANEL_VECTORS]; /* of a right operand: undoes left_offset, in each of its sums */
    int32_t words[][PANEL_VECTORS];
} panel_block;

static inline int64_t panel_block_bytes(integer_form form) {
    return (int64_t)sizeof(panel_block) + form.block * form.size * PANEL_VECTORS;
}

typedef struct {
    integer_form form;
    const float *values;
    int64_t stride;
    bool across;               /* the vectors are columns, and not rows */
    int vectors, depth;        /* that are there; zeros fill the panel and the block */
    const float *factors;      /* across, these multiply the rows; may be NULL */
    panel_block *left, *right; /* either may be NULL */
} block_packing;

/* c[rows × columns] (+)= the dot products of one panel's vectors with those of a run of panels. */
typedef struct {
    integer_form form;
    const panel_block *left, *right; /* the first blocks; the others follow */
    int64_t panel_bytes;             /* between the right panels, of which there is an even number */
    int64_t rows, columns, depth;
    float *c;
    int64_t c_stride;
    bool accumulate;
    bool has_dot_products; /* see host_has_dot_products. Without them, a vector twin takes bytes only with short sums */
} panel_product;

typedef struct {
    void (*pack)(const block_packing *job);
    void (*multiply)(const panel_product *job);
} integer_kernels;

DECLARE_KERNEL_TABLES(integer_kernels);
