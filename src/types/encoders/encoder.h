/* What snug knows of each type that it writes: the values that a block can hold, and how they lie in its bytes. */
#pragma once

#include "kernel/round.h"
#include "types/tensor_type.h"

#include <string.h>

enum { SUPER_BLOCK_COLUMNS = 256 };

/* One row's block, as its type counts blocks: 32 or 256 weights. */
typedef struct {
    float scale, offset; /* the block's own, or the units of its spans' multiples */
    int scales[SUPER_BLOCK_COLUMNS / SHORTEST_SPAN], offsets[SUPER_BLOCK_COLUMNS / SHORTEST_SPAN];
    int8_t shifts[SUPER_BLOCK_COLUMNS / SHORTEST_SPAN];
    int8_t levels[SUPER_BLOCK_COLUMNS];
    int entries[SUPER_BLOCK_COLUMNS / 4]; /* of a code book, for each group */
} rounded_block;

typedef struct {
    level_grid grid;
    float headroom;      /* a super-block's largest multiple, relative to the scale that just covers its widest span */
    int spared_polishes; /* below EFFORT_MAX, to stay as quick as ggml is at this type */
    /* The rest is for standard types; ik_llama.cpp's have an ik_format. The bytes to pack start as zeros. */
    int book_entries, book_group;
    void (*pack)(const rounded_block *block, uint8_t *bytes);
} block_encoder;

extern const block_encoder q4_0_encoder, q4_1_encoder, q5_0_encoder, q5_1_encoder, q8_0_encoder;
extern const block_encoder q2_k_encoder, q3_k_encoder, q4_k_encoder, q5_k_encoder, q6_k_encoder;
extern const block_encoder iq4_nl_encoder, iq4_xs_encoder, mxfp4_encoder;
extern const block_encoder iq3_s_encoder, iq3_xxs_encoder, iq2_s_encoder, iq2_xs_encoder, iq2_xxs_encoder;
extern const block_encoder iq1_m_encoder, iq1_s_encoder;
extern const block_encoder q6_0_encoder, iq2_k_encoder, iq3_k_encoder, iq4_k_encoder, iq5_k_encoder, iq6_k_encoder;
extern const block_encoder iq2_ks_encoder, iq3_ks_encoder, iq4_ks_encoder, iq5_ks_encoder, iq4_kss_encoder;
extern const block_encoder iq2_kl_encoder, iq1_kt_encoder, iq2_kt_encoder, iq3_kt_encoder, iq4_kt_encoder;

/* The largest unit of a super-block. Code-book types store up to eight times theirs. */
static inline float largest_unit(const block_encoder *encoder) {
    return encoder->book_entries ? LARGEST_HALF / 8 : LARGEST_HALF;
}

/* The largest weight that the type is sure to hold. */
static inline float encoder_reach(const block_encoder *encoder) {
    const level_grid *grid = &encoder->grid;
    float multiple = grid->scales == SCALE_MULTIPLE ? grid->highest_multiple : 1;
    float level = grid->has_offset || is_book(grid->levels) ? 1 : grid->highest;
    return (grid->scales == SCALE_POWER_OF_TWO ? 0x1p30F : largest_unit(encoder)) * multiple * level;
}

static inline void put_half(uint8_t *bytes, float value) {
    ggml_fp16_t half = ggml_fp32_to_fp16(value);
    memcpy(bytes, &half, sizeof half);
}
