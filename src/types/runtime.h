/* The two programs that a file may be made for, and where their kernels differ on the types that both have. */
#pragma once

#include <stddef.h>

typedef enum { RUNTIME_LLAMA, RUNTIME_IK } runtime_kind;

/* "llama.cpp" or "ik_llama.cpp". */
const char *runtime_name(runtime_kind runtime);
/* The quantized types that snug encodes and this runtime runs. */
const int *runtime_rounding_types(runtime_kind runtime, size_t *count);
/* The type whose activations on a CPU, as table.c describes them, are those that this runtime gives to `type`. */
int runtime_rounds_like(runtime_kind runtime, int type);
/* See tensor_type_activation_block. */
int runtime_activation_block(runtime_kind runtime, int type);
