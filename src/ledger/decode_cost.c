/* From bench/decode_cost.c: llama.cpp build 9222's native kernels on a Zen 5 core, with the weights in its cache. A
 * machine whose memory is slower than its cores sees less of these differences. Floats need no unpacking and wait only
 * for memory, so they count by their size. */
#include "ledger/budget.h"

double decode_cost(int type) {
    static const float COSTS[GGML_TYPE_COUNT] = {
        [GGML_TYPE_F32] = 32 / 4.5f, [GGML_TYPE_F16] = 16 / 4.5f, [GGML_TYPE_BF16] = 16 / 4.5f,
        [GGML_TYPE_TQ2_0] = 0.52f,   [GGML_TYPE_Q2_K] = 0.87f,    [GGML_TYPE_Q4_K] = 1.00f,
        [GGML_TYPE_Q6_K] = 1.02f,    [GGML_TYPE_Q1_0] = 1.23f,    [GGML_TYPE_TQ1_0] = 1.42f,
        [GGML_TYPE_Q3_K] = 1.43f,    [GGML_TYPE_Q8_0] = 1.46f,    [GGML_TYPE_Q5_K] = 1.48f,
        [GGML_TYPE_IQ4_XS] = 1.53f,  [GGML_TYPE_Q4_0] = 1.62f,    [GGML_TYPE_IQ4_NL] = 1.65f,
        [GGML_TYPE_MXFP4] = 1.67f,   [GGML_TYPE_Q5_0] = 1.75f,    [GGML_TYPE_Q4_1] = 1.77f,
        [GGML_TYPE_Q5_1] = 1.86f,    [GGML_TYPE_IQ1_M] = 2.24f,   [GGML_TYPE_IQ2_S] = 2.31f,
        [GGML_TYPE_IQ2_XXS] = 2.42f, [GGML_TYPE_IQ1_S] = 2.42f,   [GGML_TYPE_IQ2_XS] = 2.70f,
        [GGML_TYPE_IQ3_XXS] = 3.44f, [GGML_TYPE_IQ3_S] = 4.32f,   [GGML_TYPE_NVFP4] = 33.03f,
    };
    /* A newer type counts as slow until it has been measured. */
    return type >= 0 && type < GGML_TYPE_COUNT && COSTS[type] > 0 ? COSTS[type] : COSTS[GGML_TYPE_IQ3_S];
}
