/* Blocks of 32 evenly spaced levels under an f16 scale: Q4_0, Q5_0 and Q8_0, and with an f16 offset Q4_1 and Q5_1. */
#include "types/encoders/encoder.h"

/* Byte j holds the low four bits of weights j and j + 16. */
static void put_nibbles(uint8_t *bytes, const int8_t *levels, int zero) {
    for (int j = 0; j < 16; j++)
        bytes[j] = ((levels[j] + zero) & 15) | ((levels[j + 16] + zero) & 15) << 4;
}

static void put_fifth_bits(uint8_t *bytes, const int8_t *levels, int zero) {
    for (int j = 0; j < 32; j++)
        bytes[j / 8] |= (levels[j] + zero) >> 4 << j % 8;
}

static void pack_q4_0(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, block->scale);
    put_nibbles(bytes + 2, block->levels, 8);
}

static void pack_q4_1(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, block->scale);
    put_half(bytes + 2, block->offset);
    put_nibbles(bytes + 4, block->levels, 0);
}

static void pack_q5_0(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, block->scale);
    put_fifth_bits(bytes + 2, block->levels, 16);
    put_nibbles(bytes + 6, block->levels, 16);
}

static void pack_q5_1(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, block->scale);
    put_half(bytes + 2, block->offset);
    put_fifth_bits(bytes + 4, block->levels, 0);
    put_nibbles(bytes + 8, block->levels, 0);
}

static void pack_q8_0(const rounded_block *block, uint8_t *bytes) {
    put_half(bytes, block->scale);
    memcpy(bytes + 2, block->levels, 32);
}

const block_encoder q4_0_encoder = {
    .grid = {.span = 32, .lowest = -8, .highest = 7, .tries = 16, .narrowest = 0.85F, .widest = 1.2F, .refits = 1},
    .pack = pack_q4_0,
};

const block_encoder q4_1_encoder = {
    .grid =
        {.span = 32, .highest = 15, .has_offset = true, .tries = 20, .narrowest = 0.88F, .widest = 1.13F, .refits = 2},
    .pack = pack_q4_1,
};

const block_encoder q5_0_encoder = {
    .grid = {.span = 32, .lowest = -16, .highest = 15, .tries = 12, .narrowest = 0.91F, .widest = 1.2F, .refits = 2},
    .pack = pack_q5_0,
};

const block_encoder q5_1_encoder = {
    .grid =
        {.span = 32, .highest = 31, .has_offset = true, .tries = 20, .narrowest = 0.95F, .widest = 1.12F, .refits = 2},
    .pack = pack_q5_1,
};

/* Without -128, which some of llama.cpp's kernels would have to negate. */
const block_encoder q8_0_encoder = {
    .grid = {.span = 32, .lowest = -127, .highest = 127, .tries = 16, .narrowest = 1, .widest = 1.07F, .refits = 1},
    .pack = pack_q8_0,
};
