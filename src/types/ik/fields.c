/* A block's bytes to its numbers, and back. No address depends on what the block holds. */
#include "types/ik/format.h"

#include <string.h>

enum { FOLDED_WORDS = 64, WORDS_IN_SPAN = 8, SPAN_BYTES = FOLDED_WORDS / WORDS_IN_SPAN };
enum { UNFOLDED_BYTES = SPAN_BYTES + 2 * FOLDED_WORDS };

static uint64_t bytes_before_block(const tensor_type *type, int64_t block) {
    return type->row_group * (type->row_header_bytes + block * type->block_bytes);
}

ik_place ik_place_of(const tensor_type *type, int64_t columns, int64_t row, int64_t block) {
    ik_place place = {.row_in_group = (int)(row % type->row_group), .unit_is_float = type->row_header_bytes == 4};
    uint64_t group = row / type->row_group * bytes_before_block(type, columns / type->block);
    place.block = group + bytes_before_block(type, block);
    place.unit = (type->row_header_bytes ? group : place.block) + place.row_in_group * (place.unit_is_float ? 4 : 2);
    return place;
}

/* A plane as runs of numbers that lie in neighbouring bytes. */
typedef struct {
    int count, length, bits[IK_BLOCK];
    uint32_t mask; /* of the plane's width, in each byte */
} plane_runs;

static void find_runs(const ik_scheme *scheme, const ik_plane *plane, int row_in_group, plane_runs *runs) {
    int weights = scheme->codes == CODES_EVEN ? scheme->span : IK_BLOCK;
    int numbers = weights / (plane->field == SIGN ? 1 : plane->field >= MULTIPLE ? scheme->span : scheme->group);
    bool in_fours = plane->strides[0] == 8 && plane->strides[1] == 16;
    runs->length = in_fours ? 4 : 1;
    runs->count = numbers / runs->length;
    runs->mask = ((1U << plane->width) - 1) * 0x01010101;
    runs->bits[0] = plane->first + row_in_group * plane->row_stride;
    const int *stride = plane->strides + (in_fours ? 2 : 0);
    for (int known = 1; known < runs->count; known *= 2, stride++)
        for (int i = 0, step = *stride; i < known; i++)
            runs->bits[known + i] = runs->bits[i] + step;
}

/* Moves the masked bits of `length` bytes. */
static inline void move_bits(uint8_t *to, int to_bit, const uint8_t *from, int from_bit, uint32_t mask, size_t length) {
    uint32_t source = 0, target = 0;
    memcpy(&source, from, length);
    memcpy(&target, to, length);
    target = (target & ~(mask << to_bit)) | (source >> from_bit & mask) << to_bit;
    memcpy(to, &target, length);
}

/* IQ4_KSS is IQ4_KS with an even number of ones in each 16 bits of codes. The other 15 bits follow from a word as its
 * Gray code, which frees the word's lowest bit to carry one bit of the span's byte. */
static void unfold(const uint8_t *folded, uint8_t *plain) {
    memset(plain, 0, SPAN_BYTES);
    for (int i = 0; i < FOLDED_WORDS; i++) {
        uint16_t word;
        memcpy(&word, folded + 2 * i, sizeof word);
        plain[i / WORDS_IN_SPAN] |= (word & 1) << i % WORDS_IN_SPAN;
        word = (word & ~1) ^ word >> 1;
        memcpy(plain + SPAN_BYTES + 2 * i, &word, sizeof word);
    }
}

static void fold(const uint8_t *plain, uint8_t *folded) {
    for (int i = 0; i < FOLDED_WORDS; i++) {
        uint16_t word;
        memcpy(&word, plain + SPAN_BYTES + 2 * i, sizeof word);
        for (int reach = 1; reach < 16; reach *= 2)
            word ^= word >> reach;
        word = (word & ~1) | (plain[i / WORDS_IN_SPAN] >> i % WORDS_IN_SPAN & 1);
        memcpy(folded + 2 * i, &word, sizeof word);
    }
}

void ik_read_fields(const ik_format *format, const uint8_t *block, int row_in_group, ik_fields *fields) {
    uint8_t plain[UNFOLDED_BYTES];
    if (format->is_folded) {
        unfold(block, plain);
        block = plain;
    }
    memset(fields, 0, sizeof *fields);
    for (const ik_plane *plane = format->planes; plane < format->planes + IK_MOST_PLANES && plane->width; plane++) {
        plane_runs runs;
        find_runs(format->scheme, plane, row_in_group, &runs);
        uint8_t *numbers = fields->of[plane->field];
        for (int i = 0, lowest = plane->lowest_bit; i < runs.count; i++)
            if (runs.length == 4)
                move_bits(numbers + 4 * i, lowest, block + (runs.bits[i] >> 3), runs.bits[i] & 7, runs.mask, 4);
            else
                move_bits(numbers + i, lowest, block + (runs.bits[i] >> 3), runs.bits[i] & 7, runs.mask, 1);
    }
}

void ik_write_fields(const ik_format *format, const ik_fields *fields, int row_in_group, uint8_t *block) {
    uint8_t plain[UNFOLDED_BYTES] = {0}, *bytes = format->is_folded ? plain : block;
    for (const ik_plane *plane = format->planes; plane < format->planes + IK_MOST_PLANES && plane->width; plane++) {
        plane_runs runs;
        find_runs(format->scheme, plane, row_in_group, &runs);
        const uint8_t *numbers = fields->of[plane->field];
        for (int i = 0, lowest = plane->lowest_bit; i < runs.count; i++)
            if (runs.length == 4)
                move_bits(bytes + (runs.bits[i] >> 3), runs.bits[i] & 7, numbers + 4 * i, lowest, runs.mask, 4);
            else
                move_bits(bytes + (runs.bits[i] >> 3), runs.bits[i] & 7, numbers + i, lowest, runs.mask, 1);
    }
    if (format->is_folded)
        fold(plain, block);
}
