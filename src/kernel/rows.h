/* Kernels over one contiguous row of `count` floats, for graph replay. Outputs may alias inputs exactly. */
#pragma once

#include "kernel/simd.h"

/* The largest magnitudes among some activations. */
typedef struct {
    float value;
    float block_sum; /* of an aligned block of 32 */
} activation_peaks;

typedef struct {
    void (*add)(float *out, const float *a, const float *b, int64_t count);
    void (*multiply)(float *out, const float *a, const float *b, int64_t count);
    /* out = scale · a + shift */
    void (*scale)(float *out, const float *a, float scale, float shift, int64_t count);
    /* sums += scale · a */
    void (*add_scaled)(float *sums, const float *a, float scale, int64_t count);
    /* sums += scale · a · b */
    void (*add_product)(float *sums, const float *a, const float *b, float scale, int64_t count);
    float (*dot)(const float *a, const float *b, int64_t count);
    /* values = softmax(scale · values + mask), with `sink` as one more logit that is not stored. The mask may be NULL,
     * and the sink -INFINITY. Returns the log of the divisor. */
    float (*softmax)(float *values, const float *mask, float scale, float sink, int64_t count);
    /* From the gradient of the probabilities to that of `values` above, in place. */
    void (*softmax_reverse)(float *gradient, const float *probabilities, float scale, int64_t count);
    /* out = silu(gate) · up */
    void (*swiglu)(float *out, const float *gate, const float *up, int64_t count);
    /* Adds to both gradients. */
    void (*swiglu_reverse)(float *gate_gradient, float *up_gradient, const float *gradient, const float *gate,
                           const float *up, int64_t count);
    /* To 8 bits and back, as llama.cpp's CPU kernels treat activations. Blocks of 32 (Q8_0) have an f16 scale, blocks
     * of 256 (Q8_K) an f32 one. */
    void (*round_to_8_bits)(float *out, const float *values, int block, int64_t count);
    /* To nearest, ties to even. */
    void (*to_bf16)(uint16_t *out, const float *values, int64_t count);
    /* Raises `peaks` to those of these values. A NaN may go unseen. */
    void (*raise_peaks)(activation_peaks *peaks, const float *values, int64_t count);
} row_kernels;

DECLARE_KERNEL_TABLES(row_kernels);

/* `values` need not be aligned. */
void widen_bf16(float *out, const void *values, int64_t count);
