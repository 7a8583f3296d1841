/* Kernels that round one block of 32 columns in a strip of 16 rows. Rows lie in the vector lanes, so every array ends
 * in [STRIP_ROWS]. A weight is stored as scale · level + offset; the weights that share a scale are a span. */
#pragma once

#include "kernel/simd.h"

#include <math.h>

enum { STRIP_ROWS = 16, BLOCK_COLUMNS = 32, SHORTEST_SPAN = 16, BLOCK_SPANS = BLOCK_COLUMNS / SHORTEST_SPAN };
#define LARGEST_HALF 65504.0F

typedef float strip[STRIP_ROWS];

/* The curvature within a block, once later blocks have made up for what they can: an error e, taken in `order`, costs
 * Σ pivots · (e + e feedback)². */
typedef struct {
    uint8_t order[BLOCK_COLUMNS];
    bool coupled; /* false where feedback is zero */
    float pivots[BLOCK_COLUMNS];
    float feedback[BLOCK_COLUMNS][BLOCK_COLUMNS]; /* [to][from], from < to */
} block_metric;

typedef enum {
    LEVELS_UNIFORM,
    LEVELS_IQ4,
    LEVELS_FP4,
    LEVELS_ON_CURVE,
    /* The others take a group of levels at a time from a code book. */
    BOOK_WITH_ANY_SIGNS,
    BOOK_WITH_EVEN_SIGNS,  /* an even number of every eight are negative */
    BOOK_SHIFTED_PER_SPAN, /* no signs, but one is added to all levels, or taken from all */
    BOOK_SHIFTED_PER_GROUP,
    BOOK_AS_IT_IS,
} level_kind;

static inline bool is_book(level_kind kind) {
    return kind >= BOOK_WITH_ANY_SIGNS;
}

static inline bool is_shifted_book(level_kind kind) {
    return kind == BOOK_SHIFTED_PER_SPAN || kind == BOOK_SHIFTED_PER_GROUP;
}

/* Two fitted curves that stand for a table of levels, since vector lanes compute faster than they look up. */
typedef struct {
    float last_index;
    float level[5]; /* a polynomial in the index, lowest power first, which gives the level once rounded */
    float index[4]; /* of 1, x, x |x| and x²: midway between levels i and i + 1, it is between i and i + 1 */
} level_curve;

enum { LONGEST_GROUP = 8, MOST_DIGITS = 8, MOST_HALVES = 81, MOST_ENTRIES = 2048 };
enum { BOOK_PAIRS = 32, LEAF_ENTRIES = 32 };

/* Up to 65,536 entries. The nodes are numbered from `roots`, and n has the children 2 n and 2 n + 1. A node at depth d
 * halves its entries by their level d % group. */
typedef struct {
    int roots, depth;
    const float *cuts;
    const int8_t *levels; /* [leaf][group][LEAF_ENTRIES] */
    float radius;         /* of the search, as a part of the least cost in the query's own leaf */
} code_tree;

/* Without `pairs` or `tree`, an entry is four of eight levels, or eight of three. Each half of it, the head and the
 * tail, is numbered by reading its levels as digits, the first one highest. */
typedef struct {
    int group, digits, halves;
    float levels[MOST_DIGITS];
    float half_levels[MOST_HALVES][LONGEST_GROUP / 2];
    float typical;               /* typical_size of all its entries' levels */
    uint8_t tails[MOST_ENTRIES]; /* of the entries, sorted by head */
    uint16_t ends[MOST_HALVES];  /* of each head's tails */
    const int8_t *pairs;         /* a group is any two of these BOOK_PAIRS */
    const code_tree *tree;
} code_book;

/* Between the root mean square and the largest value: a code book's best scale follows this more closely than either.
 */
static inline float typical_size(float fourth_powers, int count) {
    return sqrtf(sqrtf(fourth_powers / (float)count));
}
typedef enum { SCALE_HALF, SCALE_POWER_OF_TWO, SCALE_MULTIPLE } scale_kind;
typedef enum { ANY_MULTIPLES, ODD_MULTIPLES, IQ4_MULTIPLES } multiple_kind;

/* What a type can store, and how widely to search it. */
typedef struct {
    int span;
    level_kind levels;
    float lowest, highest;
    scale_kind scales;
    float lowest_multiple, highest_multiple; /* of the super-block's units, for scales and offsets alike */
    multiple_kind multiples;
    bool has_offset;
    const code_book *book;
    const level_curve *curve;
    float shift;         /* each span may add it to its levels, or with a tree take the second root */
    bool has_even_quads; /* see nearest_even_quad */

    int tries;               /* a multiple of 4 */
    float narrowest, widest; /* scales to try, relative to that which just covers or suits the span */
    int refits;              /* rounds of four more tries, at the least-squares scales of the best so far */
} level_grid;

typedef struct {
    strip scale, offset;
} block_units;

/* A weight is its span's scale times its level, plus its span's offset. */
typedef struct {
    int8_t levels[BLOCK_COLUMNS][STRIP_ROWS];
    strip scales[BLOCK_SPANS], offsets[BLOCK_SPANS];
    int8_t shifts[BLOCK_SPANS][STRIP_ROWS]; /* 0 or the grid's; the levels include them */
    block_units units;                      /* only for SCALE_MULTIPLE */
} stored_block;

typedef struct {
    strip values[BLOCK_COLUMNS], cost;
} block_outcome;

typedef struct {
    const float *curvature; /* the block's own square of H */
    int64_t stride;
    float eagerness;                /* 1 takes only moves that gain; more also takes those that lose a little */
    float span_totals[BLOCK_SPANS]; /* the sum of each span's square of H */
} polish_step;

typedef struct {
    const float *values;
    int64_t per_term, per_column;
} strided;

typedef struct {
    /* sums[j] += Σ factor(i, j) · terms[i], over i below `depth`, for the 32 columns j. */
    void (*feed)(strip *sums, strided factors, const float *terms, int64_t term_stride, int64_t depth);
    /* Searches the scales, judging each by the cost that rounding with feedback leaves. The block's units are given. */
    void (*round_block)(const level_grid *grid, const block_metric *metric, const strip *targets, stored_block *block,
                        block_outcome *outcome);
    /* Moves levels and then scales down the gradient, which is E H for the errors E = weights - values, and is replaced
     * by the change to E. */
    void (*polish_block)(const level_grid *grid, const polish_step *step, stored_block *block, strip *gradient);
} round_kernels;

DECLARE_KERNEL_TABLES(round_kernels);
