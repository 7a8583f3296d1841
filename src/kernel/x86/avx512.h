/* The few operations that GCC's vector extensions lack, for AVX-512. See simd/vector.h. */
#pragma once

#include <immintrin.h>

#define SIMD_TABLE(family) const family family##_avx512
enum { LANES = 16 };
typedef float floats __attribute__((vector_size(64)));
typedef int32_t ints __attribute__((vector_size(64)));

static inline floats lanes_fma(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

static inline floats lanes_min(floats a, floats b) {
    return _mm512_min_ps(a, b);
}

static inline floats lanes_sqrt(floats a) {
    return _mm512_sqrt_ps(a);
}

static inline floats lanes_max(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

static inline floats lanes_round(floats a) {
    return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

static inline floats lanes_round_to_half(floats a) {
    return _mm512_cvtph_ps(_mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

static inline float lanes_total(floats a) {
    return _mm512_reduce_add_ps(a);
}

static inline float lanes_largest(floats a) {
    return _mm512_reduce_max_ps(a);
}

static inline floats lanes_load_bytes(const int8_t *bytes) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)bytes)));
}

static inline void lanes_store_bytes(int8_t *bytes, floats whole) {
    _mm_storeu_si128((__m128i *)bytes, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(whole)));
}

static inline ints lanes_round_to_ints(floats a) {
    return (ints)_mm512_cvtps_epi32(a);
}

static inline void lanes_zip(floats a, floats b, floats *first, floats *second) {
    ints order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    *first = _mm512_permutex2var_ps(a, (__m512i)order, b);
    *second = _mm512_permutex2var_ps(a, (__m512i)(order + LANES / 2), b);
}

static inline ints lanes_add_pairs(ints sums, ints a, ints b) {
    return sums + (ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

/* From intrinsics, GCC copies every sum at every step. */
static inline ints lanes_add_short_sums(ints sums, ints a, ints b) {
    __asm__("vpmaddubsw %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    __asm__("vpaddw %1, %0, %0" : "+v"(sums) : "v"(a));
    return sums;
}

static inline ints lanes_dot_pairs(ints sums, ints a, ints b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

static inline ints lanes_dot_bytes(ints sums, ints a, ints b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
