/* The few operations that GCC's vector extensions lack, for AVX2. See simd/vector.h. */
#pragma once

#include <immintrin.h>

#define SIMD_TABLE(family) const family family##_avx2
enum { LANES = 8 };
typedef float floats __attribute__((vector_size(32)));
typedef int32_t ints __attribute__((vector_size(32)));

static inline floats lanes_fma(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

static inline floats lanes_min(floats a, floats b) {
    return _mm256_min_ps(a, b);
}

static inline floats lanes_sqrt(floats a) {
    return _mm256_sqrt_ps(a);
}

static inline floats lanes_max(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

static inline floats lanes_round(floats a) {
    return _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

static inline floats lanes_round_to_half(floats a) {
    return _mm256_cvtph_ps(_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

static inline float lanes_total(floats a) {
    __m128 four = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1), two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

static inline float lanes_largest(floats a) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return two[0] > two[1] ? two[0] : two[1];
}

static inline floats lanes_load_bytes(const int8_t *bytes) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(bytes)));
}

static inline void lanes_store_bytes(int8_t *bytes, floats whole) {
    __m256i wide = _mm256_cvtps_epi32(whole);
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    _mm_storeu_si64(bytes, _mm_packs_epi16(shorts, shorts));
}

static inline ints lanes_round_to_ints(floats a) {
    return (ints)_mm256_cvtps_epi32(a);
}

static inline void lanes_zip(floats a, floats b, floats *first, floats *second) {
    __m256 low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    *first = _mm256_permute2f128_ps(low, high, 0x20);
    *second = _mm256_permute2f128_ps(low, high, 0x31);
}

static inline ints lanes_add_pairs(ints sums, ints a, ints b) {
    return sums + (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* From intrinsics, GCC copies every sum at every step. */
static inline ints lanes_add_short_sums(ints sums, ints a, ints b) {
    __asm__("vpmaddubsw %2, %1, %0" : "=x"(a) : "x"(a), "x"(b));
    __asm__("vpaddw %1, %0, %0" : "+x"(sums) : "x"(a));
    return sums;
}

static inline ints lanes_dot_pairs(ints sums, ints a, ints b) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}

static inline ints lanes_dot_bytes(ints sums, ints a, ints b) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}
