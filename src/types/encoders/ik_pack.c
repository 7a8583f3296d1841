/* A rounded block to the bytes of one of ik_llama.cpp's types. */
#include "types/encoders/ik_pack.h"

#include <stdlib.h>

/* The inverse of ik_multiple. Under a unit of zero the multiple is 0, which some types lack; any code will do. */
static int multiple_code(const ik_scheme *scheme, int multiple) {
    int code = 0;
    switch (scheme->multiples) {
    case MULTIPLES_FROM_LOWEST:
        return multiple - scheme->lowest_multiple;
    case MULTIPLES_ODD_FROM_LOWEST:
        return (multiple - scheme->lowest_multiple) / 2;
    case MULTIPLES_ODD_WITH_SIGN:
        return abs(multiple) / 2 | (multiple < 0) << 4;
    case MULTIPLES_SIGNED_BYTE:
        return multiple & 255;
    default:
        while (ik_multiple(scheme, code) < multiple)
            code++;
        return code;
    }
}

static void put_table_codes(const ik_scheme *scheme, const rounded_block *block, uint8_t *restrict codes) {
    uint8_t code_of[256] = {0};
    for (int code = 0; code < 1 << scheme->code_bits; code++)
        code_of[(uint8_t)scheme->levels[code]] = code;
    for (int span = 0, j = 0; j < IK_BLOCK; span++)
        for (int end = j + scheme->span, shift = (uint8_t)block->shifts[span]; j < end; j++)
            codes[j] = code_of[(uint8_t)(block->levels[j] - shift)];
}

static void put_book_codes(const ik_scheme *scheme, const ik_book *book, const rounded_block *block,
                           ik_fields *fields) {
    int8_t levels[IK_BLOCK];
    bool signs_apart = scheme->codes == CODES_TRELLIS_SIGNED;
    for (int j = 0; j < IK_BLOCK; j++) {
        fields->of[SIGN][j] = signs_apart && block->levels[j] < 0;
        levels[j] = (int8_t)(fields->of[SIGN][j] ? -block->levels[j] : block->levels[j]);
    }
    for (int i = 0, first = 0; first < IK_BLOCK; i++, first += scheme->group) {
        int code = ik_book_code(book, block->shifts[first / scheme->span], levels + first);
        fields->of[CODE][i] = (uint8_t)code;
        fields->of[CODE_HIGH_BYTE][i] = code >> 8;
    }
}

void ik_pack_block(const ik_format *format, const ik_book *book, const rounded_block *block, ik_place place,
                   uint8_t *matrix) {
    const ik_scheme *scheme = format->scheme;
    ik_fields fields;
    if (scheme->codes == CODES_EVEN)
        for (int j = 0; j < BLOCK_COLUMNS; j++)
            fields.of[CODE][j] = block->levels[j] + 32;
    else if (scheme->codes == CODES_TABLE)
        put_table_codes(scheme, block, fields.of[CODE]);
    else
        put_book_codes(scheme, book, block, &fields);
    for (int span = 0; scheme->codes != CODES_EVEN && span < IK_BLOCK / scheme->span; span++) {
        fields.of[MULTIPLE][span] = multiple_code(scheme, block->scales[span]);
        fields.of[SHIFT][span] = block->shifts[span] != 0;
    }
    ik_write_fields(format, &fields, place.row_in_group, matrix + place.block);
    float unit = scheme->product_gain ? block->scale / scheme->product_gain : block->scale;
    if (place.unit_is_float)
        memcpy(matrix + place.unit, &unit, sizeof unit);
    else
        put_half(matrix + place.unit, unit);
}
