/* Types with 16 unevenly spaced levels: IQ4_NL, IQ4_XS and MXFP4. */
#include "types/encoders/encoder.h"

#include <math.h>

/* The four bits that stand for each level, at level + 128. */
static const uint8_t IQ4_CODES[256] = {
    [128 - 127] = 0, [128 - 104] = 1, [128 - 83] = 2,  [128 - 65] = 3,   [128 - 49] = 4,  [128 - 35] = 5,
    [128 - 22] = 6,  [128 - 10] = 7,  [128 + 1] = 8,   [128 + 13] = 9,   [128 + 25] = 10, [128 + 38] = 11,
    [128 + 53] = 12, [128 + 69] = 13, [128 + 89] = 14, [128 + 113] = 15,
};
static const uint8_t FP4_CODES[256] = {
    [128 + 1] = 1, [128 + 2] = 2,  [128 + 3] = 3,  [128 + 4] = 4,  [128 + 6] = 5,  [128 + 8] = 6,  [128 + 12] = 7,
    [128 - 1] = 9, [128 - 2] = 10, [128 - 3] = 11, [128 - 4] = 12, [128 - 6] = 13, [128 - 8] = 14, [128 - 12] = 15,
};

static void put_codes(uint8_t *bytes, const int8_t *levels, const uint8_t *codes) {
    for (int j = 0; j < 16; j++)
        bytes[j] = codes[levels[j] + 128] | codes[levels[j + 16] + 128] << 4;
}

static void pack_iq4_nl(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, block->scale);
    put_codes(bytes + 2, block->levels, IQ4_CODES);
}

static void pack_iq4_xs(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, block->scale);
    for (int j = 0; j < 8; j++) {
        int scale = block->scales[j] + 32;
        bytes[2 + j / 4] |= scale >> 4 << j % 4 * 2;
        bytes[4 + j / 2] |= (scale & 15) << j % 2 * 4;
        put_codes(bytes + 8 + 16 * j, block->levels + 32 * j, IQ4_CODES);
    }
}

static void pack_mxfp4(const rounded_block *block, uint8_t *bytes) {
    bytes[0] = block->scale > 0 ? ilogbf(block->scale) + 128 : 0;
    put_codes(bytes + 1, block->levels, FP4_CODES);
}

#define IQ4_GRID                                                                                                       \
    .span = 32, .levels = LEVELS_IQ4, .lowest = -127, .highest = 113, .tries = 20, .narrowest = 0.85F,                 \
    .widest = 1.28F, .refits = 1

const block_encoder iq4_nl_encoder = {
    .grid = {IQ4_GRID},
    .pack = pack_iq4_nl,
};

const block_encoder iq4_xs_encoder = {
    .grid = {IQ4_GRID, .scales = SCALE_MULTIPLE, .lowest_multiple = -32, .highest_multiple = 31},
    .headroom = 1.17F,
    .pack = pack_iq4_xs,
};

const block_encoder mxfp4_encoder = {
    .grid = {.span = 32,
             .levels = LEVELS_FP4,
             .lowest = -12,
             .highest = 12,
             .scales = SCALE_POWER_OF_TWO,
             .tries = 4,
             .narrowest = 0.5F,
             .widest = 2},
    .pack = pack_mxfp4,
};
