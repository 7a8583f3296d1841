/* The code-book types, IQ1_S to IQ3_S: super-blocks of 256, whose spans have odd multiples of an f16 unit as scales.
 * ggml's IQ1 levels are -1, 0 and 1, shifted by an eighth; here they are eight times that, to be whole numbers. */
#include "types/encoders/encoder.h"

static void put_bits(uint8_t *bytes, int position, int count, unsigned value) {
    for (uint32_t bits = (value & ((1U << count) - 1)) << position % 8, at = position / 8; bits; bits >>= 8)
        bytes[at++] |= (uint8_t)bits;
}

/* A set bit for each negative weight among the eight of `group`. */
static unsigned signs_of(const rounded_block *block, int group) {
    unsigned signs = 0;
    for (int j = 0; j < 8; j++)
        signs |= (unsigned)(block->levels[8 * group + j] < 0) << j;
    return signs;
}

static bool shifted_down(const rounded_block *block, int group) {
    return (block->levels[8 * group] & 7) == 7;
}

/* Four bytes for a span of 32: seven signs of each eight weights, then the scale. */
static void put_signs_and_scale(uint8_t *bytes, const rounded_block *block, int span) {
    for (int j = 0; j < 4; j++)
        put_bits(bytes, 7 * j, 7, signs_of(block, 4 * span + j));
    put_bits(bytes, 28, 4, block->scales[span] / 2);
}

static void pack_iq3_s(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, block->scale);
    for (int j = 0; j < 64; j++) {
        bytes[2 + j] = (uint8_t)block->entries[j];
        put_bits(bytes + 66, j, 1, block->entries[j] >> 8);
    }
    for (int j = 0; j < 32; j++)
        bytes[74 + j] = signs_of(block, j);
    for (int span = 0; span < 8; span++)
        put_bits(bytes + 106, 4 * span, 4, block->scales[span] / 2);
}

static void pack_iq3_xxs(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, 4 * block->scale);
    for (int j = 0; j < 64; j++)
        bytes[2 + j] = block->entries[j];
    for (int span = 0; span < 8; span++)
        put_signs_and_scale(bytes + 66 + 4 * span, block, span);
}

static void pack_iq2_s(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, 8 * block->scale);
    for (int j = 0; j < 32; j++) {
        bytes[2 + j] = (uint8_t)block->entries[j];
        bytes[34 + j] = signs_of(block, j);
        put_bits(bytes + 66, 2 * j, 2, block->entries[j] >> 8);
    }
    for (int span = 0; span < 16; span++)
        put_bits(bytes + 74, 4 * span, 4, block->scales[span] / 2);
}

static void pack_iq2_xs(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, 8 * block->scale);
    for (int j = 0; j < 32; j++)
        put_bits(bytes + 2, 16 * j, 16, block->entries[j] | signs_of(block, j) << 9);
    for (int span = 0; span < 16; span++)
        put_bits(bytes + 66, 4 * span, 4, block->scales[span] / 2);
}

static void pack_iq2_xxs(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, 8 * block->scale);
    for (int j = 0; j < 32; j++)
        bytes[2 + j / 4 * 8 + j % 4] = block->entries[j];
    for (int span = 0; span < 8; span++)
        put_signs_and_scale(bytes + 6 + 8 * span, block, span);
}

/* The unit is spread over the top four bits of the four 16-bit words that hold the scales. */
static void pack_iq1_m(const rounded_block *block, uint8_t *bytes) {
    for (int j = 0; j < 32; j++) {
        bytes[j] = (uint8_t)block->entries[j];
        put_bits(bytes + 32, 4 * j, 4, block->entries[j] >> 8 | shifted_down(block, j) << 3);
    }
    for (int span = 0; span < 16; span++)
        put_bits(bytes + 48, span / 4 * 16 + span % 4 * 3, 3, block->scales[span] / 2);
    for (int word = 0; word < 4; word++)
        put_bits(bytes + 48, 16 * word + 12, 4, ggml_fp32_to_fp16(8 * block->scale) >> 4 * word);
}

static void pack_iq1_s(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, 8 * block->scale);
    for (int j = 0; j < 32; j++) {
        bytes[2 + j] = (uint8_t)block->entries[j];
        put_bits(bytes + 34, j / 4 * 16 + j % 4 * 3, 3, block->entries[j] >> 8);
    }
    for (int span = 0; span < 8; span++)
        put_bits(bytes + 34, 16 * span + 12, 4, block->scales[span] / 2 | shifted_down(block, 4 * span) << 3);
}

/* All of them have levels either side of zero, and are searched alike. */
#define BOOK_GRID(kind, largest_level, largest_multiple)                                                               \
    .levels = (kind), .lowest = -(largest_level), .highest = (largest_level), .scales = SCALE_MULTIPLE,                \
    .multiples = ODD_MULTIPLES, .lowest_multiple = 1, .highest_multiple = (largest_multiple), .tries = 4, .refits = 1

const block_encoder iq3_s_encoder = {
    .grid = {.span = 32, BOOK_GRID(BOOK_WITH_ANY_SIGNS, 15, 31), .narrowest = 0.95F, .widest = 1.28F},
    .headroom = 1.32F,
    .book_entries = 512,
    .book_group = 4,
    .pack = pack_iq3_s,
};

const block_encoder iq3_xxs_encoder = {
    .grid = {.span = 32, BOOK_GRID(BOOK_WITH_EVEN_SIGNS, 62, 31), .narrowest = 0.85F, .widest = 1.3F},
    .headroom = 1.3F,
    .book_entries = 256,
    .book_group = 4,
    .pack = pack_iq3_xxs,
};

const block_encoder iq2_s_encoder = {
    .grid = {.span = 16, BOOK_GRID(BOOK_WITH_ANY_SIGNS, 43, 31), .narrowest = 0.8F, .widest = 1.3F},
    .headroom = 1.19F,
    .book_entries = 1024,
    .book_group = 8,
    .pack = pack_iq2_s,
};

const block_encoder iq2_xs_encoder = {
    .grid = {.span = 16, BOOK_GRID(BOOK_WITH_EVEN_SIGNS, 43, 31), .narrowest = 0.75F, .widest = 1.27F},
    .headroom = 1.18F,
    .book_entries = 512,
    .book_group = 8,
    .pack = pack_iq2_xs,
};

const block_encoder iq2_xxs_encoder = {
    .grid = {.span = 32, BOOK_GRID(BOOK_WITH_EVEN_SIGNS, 43, 31), .narrowest = 0.8F, .widest = 1.27F},
    .headroom = 1.18F,
    .book_entries = 256,
    .book_group = 8,
    .pack = pack_iq2_xxs,
};

const block_encoder iq1_m_encoder = {
    .grid = {.span = 16, BOOK_GRID(BOOK_SHIFTED_PER_GROUP, 9, 15), .narrowest = 0.7F, .widest = 1.25F},
    .headroom = 1.07F,
    .book_entries = 2048,
    .book_group = 8,
    .pack = pack_iq1_m,
};

const block_encoder iq1_s_encoder = {
    .grid = {.span = 32, BOOK_GRID(BOOK_SHIFTED_PER_SPAN, 9, 15), .narrowest = 0.75F, .widest = 1.13F},
    .headroom = 0.95F,
    .book_entries = 2048,
    .book_group = 8,
    .pack = pack_iq1_s,
};
