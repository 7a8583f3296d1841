/* One product on the calling thread, through oneDNN. Private to dense.c. */
#pragma once

#include "kernel/dense.h"

bool dense_tile_product(snug_context *context, matrix_product tile);
