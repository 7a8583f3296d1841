/* From llama.cpp's sources of August 2026. A back end has several kernels for a type, which it picks by the batch and
 * the hardware, so each entry is their union.
 *
 *   CPU     Activations take the weight's vec_dot_type: Q8_0 has an F16 scale, Q8_1 a sum too, and Q8_K neither.
 *           Repacked weights take the same. ARM also accumulates F16 weights' products in F16.
 *   CUDA    mmvq and mmq take Q8_1, and some types read its sum. F16 weights go to mmvf, mmf or cuBLAS, as do batches
 *           for types that mmq lacks. This is Turing and later; Volta and some AMD cards send every type's large
 *           batches to cuBLAS in F16, and so share Vulkan's limits.
 *   Vulkan  mul_mm has F16 tiles and accumulators, and clamps its results. mul_mmq and mul_mat_vecq take Q8_1.
 *   Metal   mul_mm has half tiles and F32 accumulators. mul_mv is all F32.
 *
 * GGML_PREC_F32 would spare the accumulators, but for weights the graph asks it only of GLM-4's and Jais 2's output
 * projections and of some routers, so it is ignored here. Flash attention multiplies no weights.
 */
#include "types/overflow.h"

#include "base/context.h"

#include <ggml.h>

enum { VALUE = 1, SCALE = 2, SUM = 4, OUTPUT = 8, HALVES = VALUE | OUTPUT, Q8_1 = SCALE | SUM };

/* The last row serves the types that are not listed: those that CUDA's mmq lacks, and any that are new. */
static const struct {
    int type;
    int kept[BACKEND_COUNT];
} KERNELS_KEEP[] = {
    /* clang-format off */
    /*                   CPU     CUDA            Vulkan         Metal */
    {GGML_TYPE_BF16,    {0,      0,              0,             0}},
    {GGML_TYPE_F32,     {0,      0,              HALVES,        VALUE}},
    {GGML_TYPE_F16,     {HALVES, HALVES,         HALVES,        VALUE}},
    {GGML_TYPE_Q4_1,    {Q8_1,   Q8_1,           HALVES | Q8_1, VALUE}},
    {GGML_TYPE_Q5_1,    {Q8_1,   Q8_1,           HALVES | Q8_1, VALUE}},
    {GGML_TYPE_Q4_0,    {SCALE,  Q8_1,           HALVES | Q8_1, VALUE}},
    {GGML_TYPE_Q5_0,    {SCALE,  Q8_1,           HALVES | Q8_1, VALUE}},
    {GGML_TYPE_Q8_0,    {SCALE,  SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_IQ4_NL,  {SCALE,  SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_MXFP4,   {SCALE,  SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_NVFP4,   {SCALE,  SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_Q1_0,    {SCALE,  SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_Q4_K,    {0,      Q8_1,           HALVES | Q8_1, VALUE}},
    {GGML_TYPE_Q5_K,    {0,      Q8_1,           HALVES | Q8_1, VALUE}},
    {GGML_TYPE_IQ1_S,   {0,      Q8_1,           HALVES | Q8_1, VALUE}},
    {GGML_TYPE_Q2_K,    {0,      Q8_1,           HALVES,        VALUE}}, /* its sums are of half a block */
    {GGML_TYPE_Q3_K,    {0,      SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_Q6_K,    {0,      SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_IQ2_XXS, {0,      SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_IQ2_XS,  {0,      SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_IQ2_S,   {0,      SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_IQ3_XXS, {0,      SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_IQ3_S,   {0,      SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_IQ4_XS,  {0,      SCALE,          HALVES,        VALUE}},
    {GGML_TYPE_COUNT,   {0,      HALVES,         HALVES,        VALUE}},
    /* clang-format on */
};

const char *backend_kind_name(backend_kind backend) {
    static const char *const names[BACKEND_COUNT] = {"CPU", "CUDA", "Vulkan", "Metal"};
    return names[backend];
}

static int kept_by(backend_kind backend, int weight_type) {
    size_t row = 0;
    while (row + 1 < COUNT_OF(KERNELS_KEEP) && KERNELS_KEEP[row].type != weight_type)
        row++;
    return KERNELS_KEEP[row].kept[backend];
}

bool keeps_half_quantities(backend_kind backend, int weight_type) {
    return kept_by(backend, weight_type) != 0;
}

half_quantity largest_half_quantity(backend_kind backend, int weight_type, product_peaks peaks) {
    /* In the order of their bits. */
    const half_quantity all[] = {{"activations", peaks.input.value},
                                 {"block scales", peaks.input.value / 127},
                                 {"block sums", peaks.input.block_sum},
                                 {"outputs", peaks.output}};
    int kept = kept_by(backend, weight_type);
    half_quantity largest = {0};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (kept >> i & 1 && all[i].peak > largest.peak)
            largest = all[i];
    return largest;
}
