/* The list of types that snug writes. */
#include "types/encoders/encoder.h"

#include <math.h>

static const int TYPES[] = {
    GGML_TYPE_IQ1_S, GGML_TYPE_IQ1_M,   GGML_TYPE_IQ2_XXS, GGML_TYPE_IQ2_XS, GGML_TYPE_IQ2_S,
    GGML_TYPE_Q2_K,  GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ3_S,   GGML_TYPE_Q3_K,   GGML_TYPE_IQ4_XS,
    GGML_TYPE_MXFP4, GGML_TYPE_IQ4_NL,  GGML_TYPE_Q4_0,    GGML_TYPE_Q4_K,   GGML_TYPE_Q4_1,
    GGML_TYPE_Q5_0,  GGML_TYPE_Q5_K,    GGML_TYPE_Q5_1,    GGML_TYPE_Q6_K,   GGML_TYPE_Q8_0,
};

static const encoder *const ENCODERS[COUNT_OF(TYPES)] = {
    &iq1_s_encoder, &iq1_m_encoder, &iq2_xxs_encoder, &iq2_xs_encoder, &iq2_s_encoder,  &q2_k_encoder, &iq3_xxs_encoder,
    &iq3_s_encoder, &q3_k_encoder,  &iq4_xs_encoder,  &mxfp4_encoder,  &iq4_nl_encoder, &q4_0_encoder, &q4_k_encoder,
    &q4_1_encoder,  &q5_0_encoder,  &q5_k_encoder,    &q5_1_encoder,   &q6_k_encoder,   &q8_0_encoder,
};

const int *rounding_types(size_t *count) {
    *count = COUNT_OF(TYPES);
    return TYPES;
}

const encoder *encoder_of(int type) {
    for (size_t i = 0; i < COUNT_OF(ENCODERS); i++)
        if (ENCODERS[i]->type == type)
            return ENCODERS[i];
    return NULL;
}

float encoder_reach(const encoder *type) {
    const level_grid *grid = &type->grid;
    float multiple = grid->scales == SCALE_MULTIPLE ? grid->highest_multiple : 1;
    float level = grid->has_offset || type->book_entries ? 1 : grid->highest;
    return (grid->scales == SCALE_POWER_OF_TWO ? 0x1p30F : largest_unit(type)) * multiple * level;
}
