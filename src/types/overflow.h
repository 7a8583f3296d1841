/* Where llama.cpp's kernels keep something in F16, which ends at 65,504, on the way through a product with a weight. */
#pragma once

#include "kernel/rows.h"

typedef enum { BACKEND_CPU, BACKEND_CUDA, BACKEND_VULKAN, BACKEND_METAL, BACKEND_COUNT } backend_kind;

const char *backend_kind_name(backend_kind backend);

typedef struct {
    activation_peaks input;
    float output;
} product_peaks;

/* Something that a kernel keeps in F16, and how large it gets. */
typedef struct {
    const char *name; /* a plural, such as "block sums"; NULL if there is nothing */
    float peak;
} half_quantity;

/* The largest of those that the back end keeps for a weight of this type. */
half_quantity largest_half_quantity(backend_kind backend, int weight_type, product_peaks peaks);
/* Whether it keeps any. */
bool keeps_half_quantities(backend_kind backend, int weight_type);

static inline bool overflows_half(float magnitude) {
    return magnitude > 65504;
}
