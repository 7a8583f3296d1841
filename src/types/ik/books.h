/* The code books of ik_llama.cpp's pairs and trellis types, as the rounding kernels search them. */
#pragma once

#include "base/pool.h"
#include "kernel/round.h"
#include "types/ik/format.h"

typedef struct ik_book ik_book;

/* Made at the first call, and kept. */
const ik_book *ik_book_of(snug_context *context, const ik_scheme *scheme);
const code_book *ik_book_for_search(const ik_book *book);
/* The code of one group's levels, which are in the book. */
int ik_book_code(const ik_book *book, int shift_bit, const int8_t *levels);
