/* The facts of each format, as of ik_llama.cpp's commit 8337e4cd3. */
#include "types/ik/format.h"

/* clang-format off */
static const int8_t LEVELS_2[] = {-31, -13, 1, 17};
static const int8_t LEVELS_3[] = {-63, -40, -23, -10, 1, 13, 28, 47};
static const int8_t LEVELS_4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t LEVELS_5[] = {
    -126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6,
    -1, 5, 11, 17, 23, 29, 36, 43, 51, 59, 68, 77, 87, 97, 109, 121};
static const int8_t LEVELS_6[] = {
    -127, -121, -115, -109, -104, -98, -93, -88, -84, -79, -74, -70, -66, -62, -58, -54, -51, -47, -44, -40, -37, -34,
    -31, -28, -25, -22, -19, -16, -13, -11, -8, -5, -2, 0, 3, 6, 9, 12, 14, 17, 20, 23, 27, 30, 33, 36, 40, 44, 47, 51,
    55, 59, 63, 68, 72, 77, 82, 87, 92, 98, 103, 109, 115, 121};
static const float CUBIC_6[] = {-127, 6.2568F, -0.11218F, 0.0011972F};
static const int8_t PAIRS[] = {
    -63, -23,   -63, 13,
    -40, -63,   -40, -10,   -40, 13,    -40, 47,
    -23, -40,   -23, -23,   -23, 1,     -23, 13,    -23, 28,
    -10, -63,   -10, 1,     -10, 13,    -10, 47,
    1, -23,     1, -10,     1, 1,       1, 13,      1, 28,
    13, -40,    13, -23,    13, -10,    13, 1,      13, 13,
    28, -63,    28, -23,    28, 1,      28, 28,     28, 47,
    47, -23,    47, 13};

/*                                group, span, bits of a code */
static const ik_scheme Q6_0   = {CODES_EVEN,           1, 32, 6,  MULTIPLES_FROM_LOWEST,     .lowest_multiple = 1};
static const ik_scheme IQ2_K  = {CODES_TABLE,          1, 16, 2,  MULTIPLES_FROM_LOWEST,     -8,   LEVELS_2, .shift = 5};
static const ik_scheme IQ3_K  = {CODES_TABLE,          1, 16, 3,  MULTIPLES_ODD_WITH_SIGN,   -31,  LEVELS_3, .shift = 4};
static const ik_scheme IQ4_K  = {CODES_TABLE,          1, 16, 4,  MULTIPLES_FROM_LOWEST,     -32,  LEVELS_4, .shift = 4};
static const ik_scheme IQ5_K  = {CODES_TABLE,          1, 16, 5,  MULTIPLES_FROM_LOWEST,     -32,  LEVELS_5, .shift = 2};
static const ik_scheme IQ6_K  = {CODES_TABLE,          1, 16, 6,  MULTIPLES_SIGNED_BYTE,     -128, LEVELS_6, .shift = 1,
                                 .dequantizer_cubic = CUBIC_6};
static const ik_scheme IQ2_KS = {CODES_TABLE,          1, 32, 2,  MULTIPLES_FROM_LOWEST,     -16,  LEVELS_2, .shift = 5};
static const ik_scheme IQ3_KS = {CODES_TABLE,          1, 32, 3,  MULTIPLES_FROM_LOWEST,     -16,  LEVELS_3, .shift = 4};
static const ik_scheme IQ4_KS = {CODES_TABLE,          1, 32, 4,  MULTIPLES_ODD_FROM_LOWEST, -127, LEVELS_4, .shift = 4};
static const ik_scheme IQ5_KS = {CODES_TABLE,          1, 32, 5,  MULTIPLES_ODD_FROM_LOWEST, -127, LEVELS_5, .shift = 2};
static const ik_scheme IQ2_KL = {CODES_PAIRS,          2, 32, 5,  MULTIPLES_FROM_LOWEST,     -32,  .levels = PAIRS};
static const ik_scheme IQ1_KT = {CODES_TRELLIS,        8, 32, 13, .multiples = MULTIPLES_FROM_IQ4_TABLE};
static const ik_scheme IQ2_KT = {CODES_TRELLIS,        8, 32, 16, MULTIPLES_FROM_IQ4_TABLE,  .product_gain = 1.05F};
static const ik_scheme IQ3_KT = {CODES_TRELLIS_SIGNED, 8, 32, 16, MULTIPLES_FROM_LOWEST,     .product_gain = 1.01F};
static const ik_scheme IQ4_KT = {CODES_TRELLIS,        4, 32, 15, MULTIPLES_FROM_LOWEST,     -64,  .shift = 1};

#define BYTE(number) (8 * (number))
/* Strides, and then the stride of a row. */
#define EVERY(bits) {(bits), 2 * (bits), 4 * (bits), 8 * (bits), 16 * (bits), 32 * (bits)}, 0
#define HALVES_OF_8 {8, 16, 4}, 0
#define NIBBLES_16  {8, 16, 32, 64, 4, 128, 256, 512}, 0
#define NIBBLES_32  {8, 16, 32, 64, 128, 4, 256, 512}, 0
#define BIT_PAIRS   {8, 16, 32, 64, 128, 2, 4, 256}, 0
#define SINGLE_BITS {8, 16, 32, 64, 128, 1, 2, 4}, 0
/* Interleaved rows take turns with four bytes of codes each, or with one byte about their spans. */
#define R4_NIBBLES      {8, 16, 256, 4, 128, 512, 1024, 2048}, 32
#define R4_BIT_PAIRS    {8, 16, 2, 4, 128, 256, 512, 1024}, 32
#define R4_THIRD_BITS   {8, 16, 1, 2, 4, 128, 256, 512}, 32
#define R4_FIFTH_BITS   {8, 16, 4, 1, 2, 128, 256, 512}, 32
#define R4_SPAN_BYTES   {32, 64, 128}, 8
#define R4_SPAN_NIBBLES {32, 64, 128, 4}, 8
#define R4_SPAN_PAIRS   {32, 64, 2, 4}, 8
#define R4_SPAN_BITS    {32, 1, 2, 4}, 8

const ik_format q6_0_format = {&Q6_0, .planes = {
    {CODE, 4, 2, BYTE(2), {8, 16, 32, 4, 2}, 0}, {CODE, 0, 4, BYTE(10), NIBBLES_16}}};
const ik_format q6_0_r4_format = {&Q6_0, .planes = {
    {CODE, 4, 2, BYTE(8), R4_BIT_PAIRS}, {CODE, 0, 4, BYTE(40), R4_NIBBLES}}};

const ik_format iq2_k_format = {&IQ2_K, .planes = {
    {SHIFT, 0, 1, BYTE(2), EVERY(1)}, {MULTIPLE, 0, 4, BYTE(4), EVERY(4)}, {CODE, 0, 2, BYTE(12), BIT_PAIRS}}};
const ik_format iq2_k_r4_format = {&IQ2_K, .planes = {
    {SHIFT, 0, 1, BYTE(8), R4_SPAN_BITS}, {MULTIPLE, 0, 4, BYTE(16), R4_SPAN_NIBBLES},
    {CODE, 0, 2, BYTE(48), R4_BIT_PAIRS}}};

const ik_format iq3_k_format = {&IQ3_K, .planes = {
    {SHIFT, 0, 1, BYTE(2), EVERY(1)}, {MULTIPLE, 4, 1, BYTE(4), EVERY(1)}, {MULTIPLE, 0, 4, BYTE(6), EVERY(4)},
    {CODE, 0, 2, BYTE(14), BIT_PAIRS}, {CODE, 2, 1, BYTE(78), SINGLE_BITS}}};
const ik_format iq3_k_r4_format = {&IQ3_K, .planes = {
    {SHIFT, 0, 1, BYTE(8), R4_SPAN_BITS}, {MULTIPLE, 4, 1, BYTE(16), R4_SPAN_BITS},
    {MULTIPLE, 0, 4, BYTE(24), R4_SPAN_NIBBLES}, {CODE, 0, 2, BYTE(56), R4_BIT_PAIRS},
    {CODE, 2, 1, BYTE(312), R4_THIRD_BITS}}};

#define SIX_BIT_SPANS \
    {SHIFT, 0, 1, BYTE(2), EVERY(1)}, {MULTIPLE, 4, 2, BYTE(4), EVERY(2)}, {MULTIPLE, 0, 4, BYTE(8), EVERY(4)}
#define R4_SIX_BIT_SPANS \
    {SHIFT, 0, 1, BYTE(8), R4_SPAN_BITS}, {MULTIPLE, 4, 2, BYTE(16), R4_SPAN_PAIRS}, \
    {MULTIPLE, 0, 4, BYTE(32), R4_SPAN_NIBBLES}
const ik_format iq4_k_format = {&IQ4_K, .planes = {SIX_BIT_SPANS, {CODE, 0, 4, BYTE(16), NIBBLES_16}}};
const ik_format iq4_k_r4_format = {&IQ4_K, .planes = {R4_SIX_BIT_SPANS, {CODE, 0, 4, BYTE(64), R4_NIBBLES}}};
const ik_format iq5_k_format = {&IQ5_K, .planes = {
    SIX_BIT_SPANS, {CODE, 0, 4, BYTE(16), NIBBLES_32}, {CODE, 4, 1, BYTE(144), SINGLE_BITS}}};
const ik_format iq5_k_r4_format = {&IQ5_K, .planes = {
    R4_SIX_BIT_SPANS, {CODE, 0, 4, BYTE(64), R4_NIBBLES}, {CODE, 4, 1, BYTE(576), R4_FIFTH_BITS}}};

const ik_format iq6_k_format = {&IQ6_K, .planes = {
    {SHIFT, 0, 1, BYTE(2), EVERY(1)}, {MULTIPLE, 0, 8, BYTE(4), EVERY(8)}, {CODE, 0, 4, BYTE(20), NIBBLES_32},
    {CODE, 4, 2, BYTE(148), BIT_PAIRS}}};

const ik_format iq2_ks_format = {&IQ2_KS, .planes = {
    {SHIFT, 0, 1, 0, EVERY(1)}, {MULTIPLE, 4, 1, BYTE(1), EVERY(1)}, {MULTIPLE, 0, 4, BYTE(2), EVERY(4)},
    {CODE, 0, 2, BYTE(6), BIT_PAIRS}}};
const ik_format iq3_ks_format = {&IQ3_KS, .planes = {
    {MULTIPLE, 4, 1, 0, EVERY(1)}, {SHIFT, 0, 1, BYTE(1), EVERY(1)}, {MULTIPLE, 0, 4, BYTE(2), HALVES_OF_8},
    {CODE, 0, 2, BYTE(6), BIT_PAIRS}, {CODE, 2, 1, BYTE(70), SINGLE_BITS}}};

#define BYTE_SPANS    {SHIFT, 0, 1, 0, EVERY(8)}, {MULTIPLE, 0, 7, 1, EVERY(8)}
#define R4_BYTE_SPANS {SHIFT, 0, 1, 0, R4_SPAN_BYTES}, {MULTIPLE, 0, 7, 1, R4_SPAN_BYTES}
const ik_format iq4_ks_format = {&IQ4_KS, .planes = {BYTE_SPANS, {CODE, 0, 4, BYTE(8), NIBBLES_16}}};
const ik_format iq4_kss_format = {&IQ4_KS, {BYTE_SPANS, {CODE, 0, 4, BYTE(8), NIBBLES_16}}, .is_folded = true};
const ik_format iq4_ks_r4_format = {&IQ4_KS, .planes = {R4_BYTE_SPANS, {CODE, 0, 4, BYTE(32), R4_NIBBLES}}};
const ik_format iq5_ks_format = {&IQ5_KS, .planes = {
    BYTE_SPANS, {CODE, 0, 4, BYTE(8), NIBBLES_32}, {CODE, 4, 1, BYTE(136), SINGLE_BITS}}};
const ik_format iq5_ks_r4_format = {&IQ5_KS, .planes = {
    R4_BYTE_SPANS, {CODE, 0, 4, BYTE(32), R4_NIBBLES}, {CODE, 4, 1, BYTE(544), R4_FIFTH_BITS}}};

const ik_format iq2_kl_format = {&IQ2_KL, .planes = {
    {MULTIPLE, 4, 2, 0, EVERY(2)}, {MULTIPLE, 0, 4, BYTE(2), HALVES_OF_8}, {CODE, 0, 4, BYTE(6), NIBBLES_16},
    {CODE, 4, 1, BYTE(70), {8, 16, 32, 64, 1, 2, 4}, 0}}};

const ik_format iq1_kt_format = {&IQ1_KT, .planes = {
    {MULTIPLE, 0, 4, 0, EVERY(8)}, {CODE_HIGH_BYTE, 4, 1, 4, {1, 2, 8, 16, 32}, 0}, {CODE, 0, 8, BYTE(8), EVERY(8)},
    {CODE_HIGH_BYTE, 0, 4, BYTE(40), NIBBLES_16}}};
#define SIXTEEN_BIT_CODES \
    {MULTIPLE, 0, 4, 0, HALVES_OF_8}, {CODE, 0, 8, BYTE(4), EVERY(16)}, {CODE_HIGH_BYTE, 0, 8, BYTE(5), EVERY(16)}
const ik_format iq2_kt_format = {&IQ2_KT, .planes = {SIXTEEN_BIT_CODES}};
const ik_format iq3_kt_format = {&IQ3_KT, .planes = {SIXTEEN_BIT_CODES, {SIGN, 0, 1, BYTE(68), SINGLE_BITS}}};
/* A code's top three bits may lie in two bytes, so each is a plane. */
#define TRIPLES {3, 6, 12, 32, 64, 128}, 0
const ik_format iq4_kt_format = {&IQ4_KT, .planes = {
    {SHIFT, 0, 1, 0, EVERY(32)}, {MULTIPLE, 0, 7, 1, EVERY(32)},
    {CODE_HIGH_BYTE, 4, 1, 8, TRIPLES}, {CODE_HIGH_BYTE, 5, 1, 9, TRIPLES}, {CODE_HIGH_BYTE, 6, 1, 10, TRIPLES},
    {CODE, 0, 8, BYTE(32), EVERY(8)}, {CODE_HIGH_BYTE, 0, 4, BYTE(96), NIBBLES_32}}};
/* clang-format on */

int ik_multiple(const ik_scheme *scheme, int code) {
    switch (scheme->multiples) {
    case MULTIPLES_FROM_LOWEST:
        return scheme->lowest_multiple + code;
    case MULTIPLES_ODD_FROM_LOWEST:
        return scheme->lowest_multiple + 2 * code;
    case MULTIPLES_ODD_WITH_SIGN:
        return (2 * (code & 15) + 1) * (code & 16 ? -1 : 1);
    case MULTIPLES_SIGNED_BYTE:
        return code < 128 ? code : code - 256;
    default:
        return LEVELS_4[code];
    }
}

/* A multiplicative generator. A level is the centred sum of six bits from each byte of the state, so nearly normal. */
void ik_trellis_levels(const ik_scheme *scheme, int shift_bit, int code, int8_t *levels) {
    uint32_t state = 4096 + (shift_bit << scheme->code_bits) + code;
    bool sizes_only = scheme->codes == CODES_TRELLIS_SIGNED;
    for (int j = 0, group = scheme->group; j < group; j++) {
        state *= 0xCBAC1FED;
        int level = (int)((state & 0x3f3f3f3f) * 0x01010101 >> 24) - 126;
        levels[j] = (int8_t)(sizes_only ? MAX(level, -level) : level);
    }
}
