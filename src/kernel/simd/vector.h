/* A vector of LANES floats for whichever instruction set this file is compiled for. Operators work lane by lane, and a
 * comparison gives a mask of ints. Rounding is to nearest, ties to even. lanes_min and lanes_max give NaN when their
 * second argument is NaN. lanes_zip deals two vectors' lanes out in turn. In each lane, lanes_add_pairs adds the
 * products of two pairs of 16-bit numbers to a sum. So does lanes_dot_pairs, and lanes_dot_bytes those of four pairs of
 * bytes; these two need host_has_dot_products, and are in assembly so that no other code comes to need it.
 * lanes_add_short_sums adds the products of two pairs of bytes to each half of a lane, which may wrap around. */
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include "kernel/x86/avx512.h"
#elif defined(__x86_64__)
#include "kernel/x86/avx2.h"
#else
#include "kernel/arm/neon.h"
#endif

static inline floats lanes_all(float value) {
    return value - (floats){0};
}

static inline floats lanes_load(const float *values) {
    floats loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

static inline void lanes_store(float *values, floats stored) {
    memcpy(values, &stored, sizeof stored);
}

/* For the end of an array: at most `left` values are touched, and `fill` takes the other lanes. */
static inline floats lanes_load_up_to(const float *values, int64_t left, float fill) {
    if (__builtin_expect(left >= LANES, 1))
        return lanes_load(values);
    float padded[LANES];
    for (int lane = 0; lane < LANES; lane++)
        padded[lane] = lane < left ? values[lane] : fill;
    return lanes_load(padded);
}

static inline void lanes_store_up_to(float *values, int64_t left, floats stored) {
    if (__builtin_expect(left >= LANES, 1)) {
        lanes_store(values, stored);
        return;
    }
    float padded[LANES];
    lanes_store(padded, stored);
    for (int lane = 0; lane < left; lane++)
        values[lane] = padded[lane];
}

static inline floats lanes_select(ints mask, floats where_set, floats elsewhere) {
    return (floats)((mask & (ints)where_set) | (~mask & (ints)elsewhere));
}

static inline floats lanes_gather(const float *values, ints indexes) {
    floats gathered = {0};
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; lane++)
        gathered[lane] = values[indexes[lane]];
    return gathered;
}

static inline floats lanes_abs(floats a) {
    return (floats)((ints)a & INT32_MAX);
}

/* e^x = 2^n e^r with |r| <= ln(2)/2, and Taylor's series for e^r. Within 2e-7; 0 below -87; capped at e^88. */
static inline floats lanes_exp(floats x) {
    floats bounded = lanes_min(lanes_all(88), lanes_max(lanes_all(-87), x));
    floats n = lanes_round(bounded * 1.44269504F);
    floats r = lanes_fma(n, lanes_all(2.12194440e-4F), lanes_fma(n, lanes_all(-0.693359375F), bounded));
    floats series = lanes_fma(r, lanes_all(1.0F / 5040), lanes_all(1.0F / 720));
    series = lanes_fma(series, r, lanes_all(1.0F / 120));
    series = lanes_fma(series, r, lanes_all(1.0F / 24));
    series = lanes_fma(series, r, lanes_all(1.0F / 6));
    series = lanes_fma(series, r, lanes_all(0.5F));
    series = lanes_fma(series, r, lanes_all(1));
    series = lanes_fma(series, r, lanes_all(1));
    floats power = (floats)((__builtin_convertvector(n, ints) + 127) << 23);
    return lanes_select(x < -87.0F, lanes_all(0), series * power);
}
