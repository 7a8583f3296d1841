#pragma once

#include "types/encoders/encoder.h"
#include "types/ik/books.h"

/* So that ik_llama.cpp's products read the block's values. `book` is NULL for a type without one. */
void ik_pack_block(const ik_format *format, const ik_book *book, const rounded_block *block, ik_place place,
                   uint8_t *matrix);
