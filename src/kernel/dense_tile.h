/* One product on the calling thread, through oneDNN. Private to dense.c. */
#pragma once

#include "kernel/dense.h"

/* `approximate` here means bf16, and then the scale is 1. */
bool dense_tile_product(snug_context *context, matrix_product tile);

/* Room for rows of this length in bf16, spaced so that they fall in different cache sets. */
static inline int64_t narrow_stride(int64_t length) {
    return (length + 63) / 64 * 64 + 32;
}
