/* The vector twins of ../rows.c. */
#include "kernel/rows.h"

#include "kernel/simd/vector.h"

#include <math.h>

static inline floats get(const float *values, int64_t at, int64_t count) {
    return lanes_load_up_to(values + at, count - at, 0);
}

static inline void put(float *values, int64_t at, int64_t count, floats stored) {
    lanes_store_up_to(values + at, count - at, stored);
}

static void add(float *out, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        put(out, i, count, get(a, i, count) + get(b, i, count));
}

static void multiply(float *out, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        put(out, i, count, get(a, i, count) * get(b, i, count));
}

static void scale_and_shift(float *out, const float *a, float scale, float shift, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        put(out, i, count, lanes_fma(lanes_all(scale), get(a, i, count), lanes_all(shift)));
}

static void add_scaled(float *sums, const float *a, float scale, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        put(sums, i, count, lanes_fma(lanes_all(scale), get(a, i, count), get(sums, i, count)));
}

static void add_product(float *sums, const float *a, const float *b, float scale, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        put(sums, i, count, lanes_fma(scale * get(a, i, count), get(b, i, count), get(sums, i, count)));
}

static float dot(const float *a, const float *b, int64_t count) {
    floats even = {0}, odd = {0};
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        even = lanes_fma(lanes_load(a + i), lanes_load(b + i), even);
        odd = lanes_fma(lanes_load(a + i + LANES), lanes_load(b + i + LANES), odd);
    }
    for (; i < count; i += LANES)
        even = lanes_fma(get(a, i, count), get(b, i, count), even);
    return lanes_total(even + odd);
}

static float softmax(float *values, const float *mask, float scale, float sink, int64_t count) {
    floats tops = lanes_all(sink), totals = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        floats logits = scale * lanes_load_up_to(values + i, count - i, -INFINITY);
        logits = mask ? logits + get(mask, i, count) : logits;
        tops = lanes_max(tops, logits);
        put(values, i, count, logits);
    }
    float largest = lanes_largest(tops);
    for (int64_t i = 0; i < count; i += LANES) {
        floats weights = lanes_exp(lanes_load_up_to(values + i, count - i, -INFINITY) - largest);
        totals += weights;
        put(values, i, count, weights);
    }
    float total = lanes_total(totals) + expf(sink - largest);
    scale_and_shift(values, values, 1 / total, 0, count);
    return largest + logf(total);
}

static void softmax_reverse(float *gradient, const float *probabilities, float scale, int64_t count) {
    float mean = dot(gradient, probabilities, count);
    for (int64_t i = 0; i < count; i += LANES)
        put(gradient, i, count, scale * get(probabilities, i, count) * (get(gradient, i, count) - mean));
}

static void swiglu(float *out, const float *gate, const float *up, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        floats x = get(gate, i, count);
        put(out, i, count, x / (1 + lanes_exp(-x)) * get(up, i, count));
    }
}

static void swiglu_reverse(float *gate_gradient, float *up_gradient, const float *gradient, const float *gate,
                           const float *up, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        floats x = get(gate, i, count), sigmoid = 1 / (1 + lanes_exp(-x)), scaled = get(gradient, i, count) * sigmoid;
        floats slope = get(up, i, count) * (1 + x * (1 - sigmoid));
        put(gate_gradient, i, count, lanes_fma(scaled, slope, get(gate_gradient, i, count)));
        put(up_gradient, i, count, lanes_fma(scaled, x, get(up_gradient, i, count)));
    }
}

static void round_to_8_bits(float *out, const float *values, int block, int64_t count) {
    for (int64_t start = 0; start < count; start += block) {
        floats tops = {0};
        for (int64_t i = start; i < start + block; i += LANES)
            tops = lanes_max(tops, lanes_abs(lanes_load(values + i)));
        float largest = lanes_largest(tops), inverse = largest > 1e-30F ? 127 / largest : 0;
        floats step = lanes_all(largest / 127);
        if (block == 32)
            step = lanes_round_to_half(step);
        for (int64_t i = start; i < start + block; i += LANES)
            lanes_store(out + i, lanes_round(lanes_load(values + i) * inverse) * step);
    }
}

static void to_bf16(uint16_t *out, const float *values, int64_t count) {
    typedef uint32_t words __attribute__((vector_size(sizeof(floats))));
    typedef uint16_t halves __attribute__((vector_size(sizeof(floats) / 2)));
    for (int64_t i = 0; i < count; i += LANES) {
        words bits = (words)get(values, i, count);
        words is_nan = (words)((bits & INT32_MAX) > 0x7f800000);
        words rounded = (is_nan & (bits | 0x400000)) | (~is_nan & (bits + 0x7fff + (bits >> 16 & 1)));
        halves narrowed = __builtin_convertvector(rounded >> 16, halves);
        if (count - i >= LANES)
            memcpy(out + i, &narrowed, sizeof narrowed);
        else
            memcpy(out + i, &narrowed, (count - i) * sizeof *out);
    }
}

static void raise_peaks(activation_peaks *peaks, const float *values, int64_t count) {
    floats tops = lanes_all(peaks->value);
    float block_sum = peaks->block_sum;
    for (int64_t start = 0; start < count; start += 32) {
        floats sums = {0};
        for (int64_t i = start; i < start + 32 && i < count; i += LANES) {
            floats x = get(values, i, count);
            tops = lanes_max(lanes_abs(x), tops);
            sums += x;
        }
        float sum = fabsf(lanes_total(sums));
        block_sum = sum > block_sum ? sum : block_sum;
    }
    *peaks = (activation_peaks){lanes_largest(tops), block_sum};
}

SIMD_TABLE(row_kernels) = {
    add,    multiply,       scale_and_shift, add_scaled, add_product, dot, softmax, softmax_reverse,
    swiglu, swiglu_reverse, round_to_8_bits, to_bf16,    raise_peaks,
};
