/* The few operations that GCC's vector extensions lack, for AVX-512. See simd/vector.h. */
#pragma once

#include <immintrin.h>

#define SIMD_TABLE(family) const family family##_avx512
enum { LANES = 16 };
typedef float floats __attribute__((vector_size(64)));

static inline floats lanes_fma(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

static inline floats lanes_min(floats a, floats b) {
    return _mm512_min_ps(a, b);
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
