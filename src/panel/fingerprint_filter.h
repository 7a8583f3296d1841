/* A Bloom filter of 64-bit hashes. Its probes are part of the fingerprint's stored format. */
#pragma once

#include "base/random.h"

#include <math.h>
#include <stdbool.h>

enum { FILTER_PROBES = 8 };

typedef struct {
    const uint8_t *bits;
    uint64_t bytes;
    double false_positives;
} filter;

static inline void filter_insert(uint8_t *bits, uint64_t bytes, uint64_t hash) {
    for (int probe = 0; probe < FILTER_PROBES; probe++) {
        uint64_t bit = random_below(&hash, 8 * bytes);
        bits[bit / 8] |= 1 << bit % 8;
    }
}

static inline bool filter_holds(const filter *sketch, uint64_t hash) {
    for (int probe = 0; probe < FILTER_PROBES; probe++) {
        uint64_t bit = random_below(&hash, 8 * sketch->bytes);
        if (!(sketch->bits[bit / 8] >> bit % 8 & 1))
            return false;
    }
    return true;
}

static inline filter filter_open(const uint8_t *bits, uint64_t bytes) {
    uint64_t set = 0;
    for (uint64_t i = 0; i < bytes; i++)
        set += __builtin_popcount(bits[i]);
    return (filter){bits, bytes, pow((double)set / (8 * (double)bytes), FILTER_PROBES)};
}

/* The share of the tested hashes that was inserted, allowing for false positives. NaN if none was tested. */
static inline double filter_true_share(const filter *sketch, int64_t found, int64_t tested) {
    if (!tested)
        return NAN;
    return fmax(((double)found / (double)tested - sketch->false_positives) / (1 - sketch->false_positives), 0);
}
