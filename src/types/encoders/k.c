/* Q2_K to Q6_K: super-blocks of 256, whose spans have small whole multiples of an f16 unit as scales and offsets. */
#include "types/encoders/encoder.h"

/* Two bits of each weight from bit `shift` on. In each half of the super-block, byte l holds weights l + 32 k. */
static void put_bit_pairs(uint8_t *restrict bytes, const int8_t *restrict levels, int zero, int shift) {
    for (int run = 0; run < 8; run++)
        for (int l = 0; l < 32; l++)
            bytes[run / 4 * 32 + l] |= ((levels[32 * run + l] + zero) >> shift & 3) << run % 4 * 2;
}

/* Bit `shift` of each weight. Byte l holds weights l + 32 k. */
static void put_single_bits(uint8_t *restrict bytes, const int8_t *restrict levels, int zero, int shift) {
    for (int run = 0; run < 8; run++)
        for (int l = 0; l < 32; l++)
            bytes[l] |= ((levels[32 * run + l] + zero) >> shift & 1) << run;
}

/* The low four bits. A byte holds two weights that stand `apart`. */
static void put_nibbles(uint8_t *restrict bytes, const int8_t *restrict levels, int zero, int apart) {
    for (int first = 0; first < 256; first += 2 * apart)
        for (int j = first; j < first + apart; j++)
            *bytes++ = ((levels[j] + zero) & 15) | ((levels[j + apart] + zero) & 15) << 4;
}

/* The 16 bytes that open Q4_K and Q5_K: both units, then eight scales and eight offsets of six bits. */
static void put_units_and_multiples(uint8_t *bytes, const rounded_block *block) {
    put_half(bytes, block->scale);
    put_half(bytes + 2, -block->offset);
    for (int j = 0; j < 4; j++) {
        bytes[4 + j] = block->scales[j] | block->scales[j + 4] >> 4 << 6;
        bytes[8 + j] = block->offsets[j] | block->offsets[j + 4] >> 4 << 6;
        bytes[12 + j] = (block->scales[j + 4] & 15) | (block->offsets[j + 4] & 15) << 4;
    }
}

static void pack_q2_k(const rounded_block *block, uint8_t *bytes) {
    for (int j = 0; j < 16; j++)
        bytes[j] = block->scales[j] | block->offsets[j] << 4;
    put_bit_pairs(bytes + 16, block->levels, 0, 0);
    put_half(bytes + 80, block->scale);
    put_half(bytes + 82, -block->offset);
}

static void pack_q3_k(const rounded_block *block, uint8_t *bytes) {
    put_single_bits(bytes, block->levels, 4, 2);
    put_bit_pairs(bytes + 32, block->levels, 4, 0);
    for (int j = 0; j < 16; j++) {
        int scale = block->scales[j] + 32;
        bytes[96 + j % 8] |= (scale & 15) << j / 8 * 4;
        bytes[104 + j % 4] |= scale >> 4 << j / 4 * 2;
    }
    put_half(bytes + 108, block->scale);
}

static void pack_q4_k(const rounded_block *block, uint8_t *bytes) {
    put_units_and_multiples(bytes, block);
    put_nibbles(bytes + 16, block->levels, 0, 32);
}

static void pack_q5_k(const rounded_block *block, uint8_t *bytes) {
    put_units_and_multiples(bytes, block);
    put_single_bits(bytes + 16, block->levels, 0, 4);
    put_nibbles(bytes + 48, block->levels, 0, 32);
}

static void pack_q6_k(const rounded_block *block, uint8_t *bytes) {
    put_nibbles(bytes, block->levels, 32, 64);
    put_bit_pairs(bytes + 128, block->levels, 32, 4);
    for (int j = 0; j < 16; j++)
        bytes[192 + j] = (uint8_t)block->scales[j];
    put_half(bytes + 208, block->scale);
}

/* The two families, by the bits of a level and of a span's multiple. Without offsets, both are signed. */
#define WITH_OFFSETS(bits, multiple_bits)                                                                              \
    .highest = (1 << (bits)) - 1, .scales = SCALE_MULTIPLE, .highest_multiple = (1 << (multiple_bits)) - 1,            \
    .has_offset = true, .refits = 1
#define SYMMETRIC(bits, multiple_bits)                                                                                 \
    .lowest = -(1 << ((bits) - 1)), .highest = (1 << ((bits) - 1)) - 1, .scales = SCALE_MULTIPLE,                      \
    .lowest_multiple = -(1 << ((multiple_bits) - 1)), .highest_multiple = (1 << ((multiple_bits) - 1)) - 1,            \
    .refits = 1

const block_encoder q2_k_encoder = {
    .grid = {.span = 16, WITH_OFFSETS(2, 4), .tries = 16, .narrowest = 0.6F, .widest = 1.1F},
    .headroom = 0.9F,
    .pack = pack_q2_k,
};

const block_encoder q3_k_encoder = {
    .grid = {.span = 16, SYMMETRIC(3, 6), .tries = 8, .narrowest = 0.68F, .widest = 1.25F},
    .headroom = 1.05F,
    .spared_polishes = 1,
    .pack = pack_q3_k,
};

const block_encoder q4_k_encoder = {
    .grid = {.span = 32, WITH_OFFSETS(4, 6), .tries = 24, .narrowest = 0.88F, .widest = 1.13F},
    .headroom = 1.05F,
    .pack = pack_q4_k,
};

const block_encoder q5_k_encoder = {
    .grid = {.span = 32, WITH_OFFSETS(5, 6), .tries = 24, .narrowest = 0.95F, .widest = 1.13F},
    .headroom = 1.05F,
    .pack = pack_q5_k,
};

const block_encoder q6_k_encoder = {
    .grid = {.span = 16, SYMMETRIC(6, 8), .tries = 12, .narrowest = 0.98F, .widest = 1.16F},
    .headroom = 1.1F,
    .spared_polishes = 2,
    .pack = pack_q6_k,
};
