/* What the search needs to know of ik_llama.cpp's types. An _R4 form shares its base's encoder. */
#include "types/encoders/encoder.h"

/* Minimax fits to the tables of ik/formats.c. */
static const level_curve CURVE_2 = {3, {-31, 22, -5, 1, 0}, {1.90223F, 0.0682756F, -2.06271e-4F, 0}};
static const level_curve CURVE_3 = {
    7, {-62.77679F, 26.42262F, -4.040179F, 0.358631F, 0}, {3.88767F, 0.0913963F, -5.4077e-4F, -4.85108e-5F}};
static const level_curve CURVE_4 = {15,
                                    {-126.567F, 24.17383F, -1.371927F, 3.108644e-2F, 1.586043e-3F},
                                    {7.8915F, 0.0894373F, -2.28667e-4F, -6.34584e-6F}};
static const level_curve CURVE_5 = {
    31, {-125.75F, 12.37827F, -0.4375F, 9.517045e-3F, 0}, {16.0469F, 0.18059F, -4.5266e-4F, -3.20793e-5F}};
static const level_curve CURVE_6 = {
    63, {-127.1666F, 6.2806F, -0.1130539F, 1.206416e-3F, 0}, {32.736F, 0.37093F, -9.53438e-4F, -7.13017e-5F}};

#define ON_CURVE(which, low, high, by)                                                                                 \
    .levels = LEVELS_ON_CURVE, .curve = &(which), .lowest = (low), .highest = (high), .shift = (by)
#define BITS_2 ON_CURVE(CURVE_2, -31, 17, 5)
#define BITS_3 ON_CURVE(CURVE_3, -63, 47, 4)
#define BITS_4 ON_CURVE(CURVE_4, -127, 113, 4)
#define BITS_5 ON_CURVE(CURVE_5, -126, 121, 2)
#define BITS_6 ON_CURVE(CURVE_6, -127, 121, 1)
#define PAIRS .levels = BOOK_AS_IT_IS, .lowest = -63, .highest = 47
#define TRELLIS(kind) .levels = (kind), .lowest = -126, .highest = 126
#define SPANS(length, kind, low, high)                                                                                 \
    .span = (length), .scales = SCALE_MULTIPLE, .multiples = kind##_MULTIPLES, .lowest_multiple = (low),               \
    .highest_multiple = (high)
#define SEARCH(count, from, to, more) .tries = (count), .narrowest = (from), .widest = (to), .refits = (more)

/* The searches were tuned on granite-4.0-350m. */
/* clang-format off */
const block_encoder
    q6_0_encoder    = {{.span = 32, .lowest = -32, .highest = 31, SEARCH(16, 0.93F, 1.18F, 1)}, .spared_polishes = 2},
    iq2_k_encoder   = {{BITS_2, SPANS(16, ANY, -8, 7),     SEARCH(16, 0.55F, 1.05F, 2)}, .headroom = 0.93F},
    iq3_k_encoder   = {{BITS_3, SPANS(16, ODD, -31, 31),   SEARCH(16, 0.74F, 1.18F, 2)}, .headroom = 1.02F},
    iq4_k_encoder   = {{BITS_4, SPANS(16, ANY, -32, 31),   SEARCH(24, 0.86F, 1.28F, 1)}, .headroom = 1.13F},
    iq5_k_encoder   = {{BITS_5, SPANS(16, ANY, -32, 31),   SEARCH(32, 0.93F, 1.25F, 1)}, .headroom = 1.1F},
    iq6_k_encoder   = {{BITS_6, SPANS(16, ANY, -128, 127), SEARCH(32, 0.97F, 1.2F, 1)}, .headroom = 1.15F},
    iq2_ks_encoder  = {{BITS_2, SPANS(32, ANY, -16, 15),   SEARCH(16, 0.45F, 1, 2)}, .headroom = 0.85F},
    iq3_ks_encoder  = {{BITS_3, SPANS(32, ANY, -16, 15),   SEARCH(16, 0.74F, 1.12F, 2)}, .headroom = 1.02F},
    iq4_ks_encoder  = {{BITS_4, SPANS(32, ODD, -127, 127), SEARCH(32, 0.8F, 1.22F, 1)}, .headroom = 1.17F},
    iq5_ks_encoder  = {{BITS_5, SPANS(32, ODD, -127, 127), SEARCH(32, 0.9F, 1.22F, 1)}, .headroom = 1.15F},
    iq4_kss_encoder = {{BITS_4, SPANS(32, ODD, -127, 127), SEARCH(16, 0.82F, 1.18F, 1),
                        .has_even_quads = true}, .headroom = 1.12F},
    iq2_kl_encoder  = {{PAIRS,  SPANS(32, ANY, -32, 31),   SEARCH(8, 0.84F, 1.42F, 1)}, .headroom = 1.35F},
    iq1_kt_encoder  = {{TRELLIS(BOOK_AS_IT_IS),
                                SPANS(32, IQ4, -127, 113), SEARCH(4, 0.78F, 1.15F, 0)}, .headroom = 1.1F},
    iq2_kt_encoder  = {{TRELLIS(BOOK_AS_IT_IS),
                                SPANS(32, IQ4, -127, 113), SEARCH(4, 0.9F, 1.25F, 0)}, .headroom = 1.04F},
    iq3_kt_encoder  = {{TRELLIS(BOOK_WITH_ANY_SIGNS),
                                SPANS(32, ANY, 0, 15),     SEARCH(4, 0.9F, 1.25F, 0)}, .headroom = 1.11F},
    iq4_kt_encoder  = {{TRELLIS(BOOK_AS_IT_IS),
                                SPANS(32, ANY, -64, 63),   SEARCH(12, 0.95F, 1.28F, 0),
                        .shift = 1}, .headroom = 1.27F};
/* clang-format on */
