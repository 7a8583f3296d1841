/* The few operations that GCC's vector extensions lack, for NEON. See simd/vector.h. */
#pragma once

#include <arm_neon.h>
#include <string.h>

#define SIMD_TABLE(family) const family family##_neon
enum { LANES = 4 };
typedef float floats __attribute__((vector_size(16)));
typedef int32_t ints __attribute__((vector_size(16)));

static inline floats lanes_fma(floats a, floats b, floats c) {
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

static inline floats lanes_min(floats a, floats b) {
    return (floats)vminq_f32((float32x4_t)a, (float32x4_t)b);
}

static inline floats lanes_sqrt(floats a) {
    return (floats)vsqrtq_f32((float32x4_t)a);
}

static inline floats lanes_max(floats a, floats b) {
    return (floats)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}

static inline floats lanes_round(floats a) {
    return (floats)vrndnq_f32((float32x4_t)a);
}

static inline floats lanes_round_to_half(floats a) {
    return (floats)vcvt_f32_f16(vcvt_f16_f32((float32x4_t)a));
}

static inline float lanes_total(floats a) {
    return vaddvq_f32(a);
}

static inline float lanes_largest(floats a) {
    return vmaxvq_f32(a);
}

static inline floats lanes_load_bytes(const int8_t *bytes) {
    int32_t four;
    memcpy(&four, bytes, sizeof four);
    return (floats)vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(four))))));
}

static inline void lanes_store_bytes(int8_t *bytes, floats whole) {
    int16x4_t shorts = vmovn_s32(vcvtq_s32_f32((float32x4_t)whole));
    int32_t four = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0);
    memcpy(bytes, &four, sizeof four);
}

static inline ints lanes_round_to_ints(floats a) {
    return (ints)vcvtnq_s32_f32((float32x4_t)a);
}

static inline void lanes_zip(floats a, floats b, floats *first, floats *second) {
    *first = (floats)vzip1q_f32((float32x4_t)a, (float32x4_t)b);
    *second = (floats)vzip2q_f32((float32x4_t)a, (float32x4_t)b);
}

static inline ints lanes_add_pairs(ints sums, ints a, ints b) {
    int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    return sums + (ints)vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
}

static inline ints lanes_add_short_sums(ints sums, ints a, ints b) {
    int8x16_t left = (int8x16_t)a, right = (int8x16_t)b;
    return (ints)vaddq_s16((int16x8_t)sums,
                           vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right)));
}

static inline ints lanes_dot_pairs(ints sums, ints a, ints b) {
    return lanes_add_pairs(sums, a, b);
}

static inline ints lanes_dot_bytes(ints sums, ints a, ints b) {
#if defined(__ARM_FEATURE_DOTPROD)
    return (ints)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b);
#else
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
#endif
}
