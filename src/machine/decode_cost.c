/* From bench/decode_cost.c: llama.cpp build 9222 with AVX2 kernels, on a Zen 3 core, with the weights in its cache. A
 * machine whose memory is slower than its cores sees less of these differences. */
#include "machine/budget.h"

double decode_cost(int type) {
    static const float COSTS[GGML_TYPE_COUNT] = {
        [GGML_TYPE_F32] = 4.25f,    [GGML_TYPE_F16] = 4.25f,     [GGML_TYPE_BF16] = 2.4f,
        [GGML_TYPE_Q8_0] = 1.25f,   [GGML_TYPE_Q5_1] = 1.85f,    [GGML_TYPE_Q5_0] = 1.85f,
        [GGML_TYPE_Q4_1] = 1.6f,    [GGML_TYPE_Q4_0] = 1.65f,    [GGML_TYPE_Q6_K] = 1.2f,
        [GGML_TYPE_Q5_K] = 1.5f,    [GGML_TYPE_Q4_K] = 1,        [GGML_TYPE_Q3_K] = 1.25f,
        [GGML_TYPE_Q2_K] = 0.85f,   [GGML_TYPE_IQ4_NL] = 1.65f,  [GGML_TYPE_IQ4_XS] = 1.4f,
        [GGML_TYPE_IQ3_S] = 3.85f,  [GGML_TYPE_IQ3_XXS] = 3.25f, [GGML_TYPE_IQ2_S] = 2.25f,
        [GGML_TYPE_IQ2_XS] = 2.55f, [GGML_TYPE_IQ2_XXS] = 2.35f, [GGML_TYPE_IQ1_M] = 2.35f,
        [GGML_TYPE_IQ1_S] = 2.3f,   [GGML_TYPE_TQ2_0] = 0.55f,   [GGML_TYPE_TQ1_0] = 1.25f,
        [GGML_TYPE_MXFP4] = 1.65f,  [GGML_TYPE_NVFP4] = 30,      [GGML_TYPE_Q1_0] = 1.15f,
    };
    /* A newer type counts as slow until it has been measured. */
    return type >= 0 && type < GGML_TYPE_COUNT && COSTS[type] > 0 ? COSTS[type] : COSTS[GGML_TYPE_IQ3_S];
}
