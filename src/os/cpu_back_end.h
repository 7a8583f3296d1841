/* The functions of ggml's CPU back end. A llama.cpp built with GGML_BACKEND_DL keeps them in a module that is chosen
 * for the processor at run time, so no build of snug links against them. */
#pragma once

#include <ggml-cpu.h>

/* NOLINTBEGIN(readability-redundant-parentheses) */
typedef struct {
    __typeof__(ggml_cpu_init) *start;
    __typeof__(ggml_get_type_traits_cpu) *traits;
    __typeof__(ggml_graph_plan) *plan;
    __typeof__(ggml_graph_compute) *compute;
    bool has_vector_kernels; /* it was built for AVX2 or NEON */
} cpu_back_end;
/* NOLINTEND(readability-redundant-parentheses) */

/* The first call loads all of such a llama.cpp's modules. NULL if none is for this processor: no command then starts.
 */
const cpu_back_end *cpu_back_end_find(void);
