/* simd/vector.h for a single lane, in plain C: with it, the searches of round_search.h are their own scalar twins. */
#pragma once

#include <ggml.h>
#include <math.h>
#include <stdint.h>

enum { LANES = 1 };
typedef float floats __attribute__((vector_size(4)));
typedef int32_t ints __attribute__((vector_size(4)));

static inline floats lanes_all(float value) {
    return (floats){value};
}

static inline floats lanes_load(const float *values) {
    return (floats){*values};
}

static inline void lanes_store(float *values, floats stored) {
    *values = stored[0];
}

static inline floats lanes_fma(floats a, floats b, floats c) {
    return a * b + c;
}

static inline floats lanes_select(ints mask, floats where_set, floats elsewhere) {
    return (floats){mask[0] ? where_set[0] : elsewhere[0]};
}

static inline floats lanes_min(floats a, floats b) {
    return (floats){a[0] < b[0] ? a[0] : b[0]};
}

static inline floats lanes_max(floats a, floats b) {
    return (floats){a[0] > b[0] ? a[0] : b[0]};
}

static inline floats lanes_abs(floats a) {
    return (floats){fabsf(a[0])};
}

static inline floats lanes_round(floats a) {
    return (floats){rintf(a[0])};
}

static inline floats lanes_round_to_half(floats a) {
    return (floats){ggml_fp16_to_fp32(ggml_fp32_to_fp16(a[0]))};
}

static inline floats lanes_gather(const float *values, ints indexes) {
    return (floats){values[indexes[0]]};
}

static inline float lanes_largest(floats a) {
    return a[0];
}

static inline floats lanes_load_bytes(const int8_t *bytes) {
    return (floats){*bytes};
}

static inline void lanes_store_bytes(int8_t *bytes, floats whole) {
    *bytes = (int8_t)whole[0];
}
