#include "kernel/round.h"

#include "kernel/round_one_lane.h"

#include "kernel/round_polish.h"

static void feed(strip *sums, strided factors, const float *terms, int64_t term_stride, int64_t depth) {
    for (int64_t i = 0; i < depth; i++)
        for (int j = 0; j < BLOCK_COLUMNS; j++)
            for (int row = 0; row < STRIP_ROWS; row++)
                sums[j][row] +=
                    factors.values[i * factors.per_term + j * factors.per_column] * terms[i * term_stride + row];
}

const round_kernels round_kernels_scalar = {feed, round_block, polish_block};
