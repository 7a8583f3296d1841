/* The F16 columns of table.c come from llama.cpp's sources of August 2026. A back end has several kernels for a type,
 * which it picks by the batch and the hardware, so each entry is their union.
 *
 *   CPU     Activations take the weight's vec_dot_type: Q8_0 has an F16 scale, Q8_1 a sum too, and Q8_K neither.
 *           Repacked weights take the same. ARM also accumulates F16 weights' products in F16.
 *   CUDA    mmvq and mmq take Q8_1, and some types read its sum (Q2_K's is of half a block). F16 weights go to mmvf,
 * mmf or cuBLAS, as do batches for types that mmq lacks. This is Turing and later; Volta and some AMD cards send every
 * type's large batches to cuBLAS in F16, and so share Vulkan's limits. Vulkan  mul_mm has F16 tiles and accumulators,
 * and clamps its results. mul_mmq and mul_mat_vecq take Q8_1. Metal   mul_mm has half tiles and F32 accumulators.
 * mul_mv is all F32.
 *
 * GGML_PREC_F32 would spare the accumulators, but for weights the graph asks it only of GLM-4's and Jais 2's output
 * projections and of some routers, so it is ignored here. Flash attention multiplies no weights.
 */
#include "types/overflow.h"

#include "types/table.h"

const char *backend_kind_name(backend_kind backend) {
    static const char *const names[BACKEND_COUNT] = {"CPU", "CUDA", "Vulkan", "Metal"};
    return names[backend];
}

bool keeps_half_quantities(backend_kind backend, int weight_type) {
    return type_kernels_of(weight_type).halves[backend] != 0;
}

half_quantity largest_half_quantity(backend_kind backend, int weight_type, product_peaks peaks) {
    /* In the order of their bits. */
    const half_quantity all[] = {{"activations", peaks.input.value},
                                 {"block scales", peaks.input.value / 127},
                                 {"block sums", peaks.input.block_sum},
                                 {"outputs", peaks.output}};
    int kept = type_kernels_of(weight_type).halves[backend];
    half_quantity largest = {0};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (kept >> i & 1 && all[i].peak > largest.peak)
            largest = all[i];
    return largest;
}
