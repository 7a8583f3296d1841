/* Rounded strips to the bytes of their matrix. */
#pragma once

#include "types/encoders/book.h"
#include "types/encoders/ik_pack.h"

typedef struct {
    tensor_type type;
    const block_encoder *encoder;
    const code_book *book;             /* for the search; NULL if the type has none */
    const indexed_book *standard_book; /* one of these two holds it */
    const ik_book *ik_book;
    const ik_format *format; /* NULL for a standard type */
    int64_t columns;
    uint8_t *bytes;
} matrix_packer;

/* Fills in the book and the format. */
bool packer_prepare(pool *memory, matrix_packer *packer);
/* Writes row `lane` of a strip's `blocks` to their places in the matrix's `row`. `order` has their `width` columns. */
void pack_strip_row(const matrix_packer *packer, const stored_block *blocks, const int64_t *order, int64_t width,
                    int lane, int64_t row);
