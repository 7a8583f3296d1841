/* A tensor's weights in the form that products take: floats, or whole numbers packed for each direction. */
#pragma once

#include "format/model_file.h"
#include "kernel/packed.h"

typedef enum {
    ACTIVATIONS_Q8,   /* rounded to 8 bits before each quantized weight, as llama.cpp's CPU kernels do */
    ACTIVATIONS_FLOAT /* left alone */
} activation_mode;

/* What is asked of the products with some weights. */
typedef struct {
    product_precision precision;
    activation_mode activations;
    bool reverses;
    runtime_kind runtime; /* whose rounding of activations they follow */
} product_needs;

/* One matrix, or a stack of them. */
typedef struct {
    integer_arithmetic integers; /* none: rows of floats */
    bool forwards, backwards;    /* the directions that are packed */
    int64_t rows, columns, matrices;
    char *data;
} expanded_weight;

static inline bool weight_is_packed(const expanded_weight *weight) {
    return weight->integers.left.block;
}

/* These two give shapes without data. A matrix has `rows` of the tensor's rows. */
expanded_weight weight_as_floats(const model_tensor *tensor, int64_t rows);
expanded_weight weight_for_products(const snug_context *context, const model_tensor *tensor, int64_t rows,
                                    product_needs needs);
uint64_t expanded_bytes(const expanded_weight *shape);

/* Fills `into` from the tensor's rows, starting at `first`. */
bool expand_rows(snug_context *context, const model_tensor *tensor, int64_t first, const expanded_weight *into,
                 bool releases_pages);
/* Allocates and fills the data. */
bool expand_tensor(pool *memory, const model_tensor *tensor, bool releases_pages, expanded_weight *shape);

/* Forwards, c (+)= a Wᵀ, for the matrix's rows from `first` on, which is a multiple of PACKED_VECTOR_STEP. Backwards,
 * c (+)= a W. `work` lacks its right operand. Packed weights round `a` as their arithmetic says. */
bool multiply_by_weight(snug_context *context, const expanded_weight *weight, int64_t matrix, int64_t first,
                        bool forwards, matrix_product work);
