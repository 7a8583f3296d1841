/* The vector twins of ../round.c. */
#include "kernel/round.h"

#include "kernel/simd/vector.h"

#include "kernel/round_polish.h"

static void feed(strip *sums, strided factors, const float *terms, int64_t term_stride, int64_t depth) {
    enum { VECTORS = STRIP_ROWS / LANES, COLUMNS = 8 / VECTORS };
    for (int first = 0; first < BLOCK_COLUMNS; first += COLUMNS) {
        floats totals[COLUMNS * VECTORS];
        UNROLLED
        for (int k = 0; k < COLUMNS * VECTORS; k++)
            totals[k] = lanes_load(sums[first + k / VECTORS] + k % VECTORS * LANES);
        for (int64_t i = 0; i < depth; i++) {
            const float *row = factors.values + i * factors.per_term + first * factors.per_column;
            UNROLLED
            for (int k = 0; k < COLUMNS * VECTORS; k++)
                totals[k] = lanes_fma(lanes_all(row[k / VECTORS * factors.per_column]),
                                      lanes_load(terms + i * term_stride + k % VECTORS * LANES), totals[k]);
        }
        UNROLLED
        for (int k = 0; k < COLUMNS * VECTORS; k++)
            lanes_store(sums[first + k / VECTORS] + k % VECTORS * LANES, totals[k]);
    }
}

SIMD_TABLE(round_kernels) = {feed, round_block, polish_block};
