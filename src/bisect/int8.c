#include "bisect/int8.h"

#include <ggml.h>
#include <math.h>
#include <strings.h>

const simulated_type SIMULATED_TYPES[SIMULATED_TYPE_COUNT] = {
    {"int8-b32", "b32", 32, false},
    {"int8-b16", "b16", 16, false},
    {"int8-aff32", "aff32", 32, true},
};

const simulated_type *simulated_type_find(const char *name) {
    for (int i = 0; i < SIMULATED_TYPE_COUNT; i++)
        if (strcasecmp(name, SIMULATED_TYPES[i].name) == 0)
            return &SIMULATED_TYPES[i];
    return NULL;
}

uint64_t simulated_bytes(const simulated_type *type, uint64_t count) {
    return count + count / type->block * (SIMULATED_FLOAT_BYTES + type->asymmetric);
}

static float as_f16(float value) {
    return ggml_fp16_to_fp32(ggml_fp32_to_fp16(value));
}

/* Codes run from -127 to 127, or from 0 to 255 about a zero point. Either range holds zero exactly. */
static bool round_block(const simulated_type *type, float *values) {
    float low = 0, high = 0;
    for (int i = 0; i < type->block; i++) {
        low = MIN(low, values[i]);
        high = MAX(high, values[i]);
    }
    float scale = as_f16(type->asymmetric ? (high - low) / 255 : MAX(high, -low) / 127);
    float lowest_code = type->asymmetric && scale ? MAX(-255, rintf(low / scale)) : -127;
    float highest_code = type->asymmetric ? lowest_code + 255 : 127;
    bool finite = true;
    for (int i = 0; i < type->block; i++) {
        float code = scale ? rintf(values[i] / scale) : 0;
        values[i] = as_f16(scale * MIN(highest_code, MAX(lowest_code, code)));
        finite = finite && isfinite(values[i]);
    }
    return finite;
}

bool simulated_round(const simulated_type *type, float *values, int64_t count) {
    for (int64_t at = 0; at < count; at += type->block)
        if (!round_block(type, values + at))
            return false;
    return true;
}
