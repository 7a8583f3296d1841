/* One tile of a product with bf16 operands and f32 sums. Private to dense.c. */
#pragma once

#include "kernel/dense.h"

/* The scale must be 1. */
bool dense_bf16_product(snug_context *context, const matrix_product *tile);
