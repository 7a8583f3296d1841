#include "kernel/rows.h"

#include <ggml.h>
#include <math.h>

static void add(float *out, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = a[i] + b[i];
}

static void multiply(float *out, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = a[i] * b[i];
}

static void scale_and_shift(float *out, const float *a, float scale, float shift, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = scale * a[i] + shift;
}

static void add_scaled(float *sums, const float *a, float scale, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i] += scale * a[i];
}

static void add_product(float *sums, const float *a, const float *b, float scale, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i] += scale * a[i] * b[i];
}

static float dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return (float)sum;
}

static float softmax(float *values, const float *mask, float scale, float sink, int64_t count) {
    float largest = sink;
    for (int64_t i = 0; i < count; i++) {
        values[i] = scale * values[i] + (mask ? mask[i] : 0);
        largest = fmaxf(largest, values[i]);
    }
    double total = expf(sink - largest);
    for (int64_t i = 0; i < count; i++) {
        values[i] = expf(values[i] - largest);
        total += values[i];
    }
    scale_and_shift(values, values, (float)(1 / total), 0, count);
    return largest + (float)log(total);
}

static void softmax_reverse(float *gradient, const float *probabilities, float scale, int64_t count) {
    float mean = dot(gradient, probabilities, count);
    for (int64_t i = 0; i < count; i++)
        gradient[i] = scale * probabilities[i] * (gradient[i] - mean);
}

static void swiglu(float *out, const float *gate, const float *up, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}

static void swiglu_reverse(float *gate_gradient, float *up_gradient, const float *gradient, const float *gate,
                           const float *up, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float sigmoid = 1 / (1 + expf(-gate[i]));
        gate_gradient[i] += gradient[i] * up[i] * sigmoid * (1 + gate[i] * (1 - sigmoid));
        up_gradient[i] += gradient[i] * gate[i] * sigmoid;
    }
}

static void round_to_8_bits(float *out, const float *values, int block, int64_t count) {
    for (int64_t start = 0; start < count; start += block) {
        float largest = 0;
        for (int64_t i = start; i < start + block; i++)
            largest = fmaxf(largest, fabsf(values[i]));
        float step = largest / 127, inverse = largest > 1e-30F ? 127 / largest : 0;
        if (block == 32)
            step = ggml_fp16_to_fp32(ggml_fp32_to_fp16(step));
        for (int64_t i = start; i < start + block; i++)
            out[i] = rintf(values[i] * inverse) * step;
    }
}

static void to_bf16(uint16_t *out, const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = ggml_fp32_to_bf16(values[i]).bits;
}

static void raise_peaks(activation_peaks *peaks, const float *values, int64_t count) {
    for (int64_t start = 0; start < count; start += 32) {
        float sum = 0;
        for (int64_t i = start; i < start + 32 && i < count; i++) {
            peaks->value = fmaxf(peaks->value, fabsf(values[i]));
            sum += values[i];
        }
        peaks->block_sum = fmaxf(peaks->block_sum, fabsf(sum));
    }
}

const row_kernels row_kernels_scalar = {
    add,    multiply,       scale_and_shift, add_scaled, add_product, dot, softmax, softmax_reverse,
    swiglu, swiglu_reverse, round_to_8_bits, to_bf16,    raise_peaks,
};

void widen_bf16(float *out, const void *values, int64_t count) {
    typedef uint16_t unaligned_half __attribute__((aligned(1), may_alias));
    typedef uint32_t float_bits __attribute__((may_alias));
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        ((float_bits *)out)[i] = (uint32_t)((const unaligned_half *)values)[i] << 16;
}
