#include "rounding/packing.h"

#include "types/table.h"

bool packer_prepare(pool *memory, matrix_packer *packer) {
    packer->format = type_entry_of(packer->type.id)->format;
    if (!is_book(packer->encoder->grid.levels))
        return true;
    if (packer->format && (packer->ik_book = ik_book_of(memory->context, packer->format->scheme)))
        packer->book = ik_book_for_search(packer->ik_book);
    if (!packer->format && (packer->standard_book = book_read(memory, packer->type.id, packer->encoder)))
        packer->book = &packer->standard_book->book;
    return packer->book;
}

static int multiple_of(float unit, float value) {
    return unit == 0 ? 0 : (int)lrintf(value / unit);
}

/* Puts one rounded block of 32 at `column` within its type's block. */
static void gather_block(const level_grid *grid, const stored_block *from, int lane, int column, rounded_block *to) {
#pragma GCC unroll 32
    for (int j = 0; j < BLOCK_COLUMNS; j++)
        to->levels[column + j] = from->levels[j][lane];
    bool multiples = grid->scales == SCALE_MULTIPLE;
    to->scale = multiples ? from->units.scale[lane] : from->scales[0][lane];
    to->offset = multiples ? from->units.offset[lane] : from->offsets[0][lane];
    for (int span = 0; multiples && span < BLOCK_COLUMNS / grid->span; span++) {
        to->scales[column / grid->span + span] = multiple_of(to->scale, from->scales[span][lane]);
        to->offsets[column / grid->span + span] = multiple_of(to->offset, from->offsets[span][lane]);
        to->shifts[column / grid->span + span] = from->shifts[span][lane];
    }
}

static void pack_block(const matrix_packer *packer, rounded_block *block, int64_t row, int64_t index) {
    const tensor_type *type = &packer->type;
    if (packer->format) {
        ik_pack_block(packer->format, packer->ik_book, block, ik_place_of(type, packer->columns, row, index),
                      packer->bytes);
        return;
    }
    if (packer->standard_book)
        book_find_entries(packer->standard_book, block);
    uint8_t *bytes = packer->bytes + row * tensor_type_row_bytes(type, packer->columns) + index * type->block_bytes;
    memset(bytes, 0, type->block_bytes);
    packer->encoder->pack(block, bytes);
}

void pack_strip_row(const matrix_packer *packer, const stored_block *blocks, const int64_t *order, int64_t width,
                    int lane, int64_t row) {
    rounded_block block;
    int size = packer->type.block;
    for (int64_t first = 0; first < width; first += BLOCK_COLUMNS) {
        gather_block(&packer->encoder->grid, &blocks[first / BLOCK_COLUMNS], lane, (int)(order[first] % size), &block);
        if ((first + BLOCK_COLUMNS) % size == 0)
            pack_block(packer, &block, row, order[first] / size);
    }
}
