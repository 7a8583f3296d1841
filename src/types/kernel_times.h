/* How long llama.cpp's CPU kernels take over a weight of each type. */
#pragma once

#include "types/tensor_type.h"

typedef enum { FAMILY_AVX2, FAMILY_AVX512, FAMILY_ARM, CPU_FAMILIES } cpu_family;

/* Picoseconds of one core for a weight and a token, with the weights in its cache. */
typedef struct {
    float single, batch;
} kernel_time;

/* In rows of `columns` weights. A type that has not been timed counts as the slowest that has. */
kernel_time type_kernel_time(int type, cpu_family cpu, int64_t columns, bool may_repack);
/* In ik_llama.cpp. Zeros for a type that has not been timed there. */
kernel_time type_kernel_time_in_ik(int type);
bool type_is_timed(int type);
/* By some build for a CPU, into a second copy. */
bool type_may_be_repacked(int type);
