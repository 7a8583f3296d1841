/* Kernels come in families. FAMILY.h declares a table of function pointers; FAMILY.c states what each means in plain C;
 * simd/FAMILY.c holds the twins, written once on simd/vector.h and compiled for each instruction set. */
#pragma once

#include "base/context.h"

#if defined(__x86_64__)
#define DECLARE_KERNEL_TABLES(family) extern const family family##_scalar, family##_avx2, family##_avx512
#define KERNELS(family, level)                                                                                         \
    ((level) == CPU_AVX512 ? &family##_avx512 : (level) == CPU_AVX2 ? &family##_avx2 : &family##_scalar)
#elif defined(__aarch64__)
#define DECLARE_KERNEL_TABLES(family) extern const family family##_scalar, family##_neon
#define KERNELS(family, level) ((level) == CPU_NEON ? &family##_neon : &family##_scalar)
#else
#define DECLARE_KERNEL_TABLES(family) extern const family family##_scalar
#define KERNELS(family, level) (&family##_scalar)
#endif
