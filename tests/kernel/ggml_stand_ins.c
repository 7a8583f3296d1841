/* The little that the kernels and their harness need of ggml, for `make test-neon`, which has only its headers. */
#include <ggml.h>
#include <stdio.h>
#include <string.h>

#ifdef __aarch64__

float ggml_fp16_to_fp32(ggml_fp16_t bits) {
    __fp16 half;
    memcpy(&half, &bits, sizeof half);
    return half;
}

ggml_fp16_t ggml_fp32_to_fp16(float value) {
    __fp16 half = (__fp16)value;
    ggml_fp16_t bits;
    memcpy(&bits, &half, sizeof bits);
    return bits;
}

/* For finite values. */
ggml_bf16_t ggml_fp32_to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bool is_nan = (bits & INT32_MAX) > 0x7f800000;
    return (ggml_bf16_t){is_nan ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16};
}

const char *ggml_type_name(enum ggml_type type) {
    static char name[24];
    snprintf(name, sizeof name, "type %d", type);
    return name;
}

#endif
