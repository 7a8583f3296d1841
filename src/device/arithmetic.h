/* Products on a device, and other arithmetic that ggml has no op for.
 *
 * Given f32 matrices, CUDA multiplies them as tf32, and Metal and most Vulkan drivers as f16: 11 bits, and nothing past
 * 65,504. All of them multiply f16 numbers exactly, though, and with GGML_PREC_F32 they sum in f32. So each operand is
 * scaled into f16's range and split as high + low / 2048, and an exact product is three of theirs: all but low · low.
 * A BF16 or F16 weight has no low part.
 *
 * An approximate product takes the high parts alone, which is what tensor cores take under Vulkan and Metal. CUDA would
 * widen them to tf32 for GGML_PREC_F32, and without it would sum in f16. Its bf16 products sum in f32 on the tensor
 * cores and have f32's range, so there approximate weights and sums are bf16, unscaled. */
#pragma once

#include "device/terms.h"

typedef enum { PARTS_HIGH_AND_LOW, PARTS_HIGH, PARTS_BF16 } split_parts;

/* factor · unit · (high + low / 2048). `low` and `unit` may be NULL. */
typedef struct {
    term *high, *low, *unit;
    float factor;
} split;

/* For vectors that meet a weight or a sum. */
split_parts device_parts(const device *self, bool approximate);
/* The left operand of a product, with a unit for each matrix; and the right one, with a unit for each vector. */
split split_matrices(device *self, term *value, split_parts parts);
split split_vectors(device *self, term *value, split_parts parts);
split split_part(device *self, split vectors, int axis, int64_t first, int64_t count);
term *term_low_part(device *self, term *whole, term *high);

/* Each of the vectors times each row of its matrix, as ggml_mul_mat. */
term *term_product(device *self, split matrices, split vectors);
/* The same with some rows of a weight that is held; or backwards, with their transpose. */
term *term_weight_product(device *self, device_weight weight, int64_t first_row, int64_t rows, split vectors,
                          bool backwards);
/* As device_add_gram, for a multiple of DEVICE_ROW_STEP vectors. */
bool term_add_gram(device *self, term *vectors, float *gram);

/* The largest magnitude in each row; and that of the sum of an aligned block of 32. */
term *term_peaks(device *self, term *value);
term *term_block_sum_peaks(device *self, term *value);
/* As the row kernel round_to_8_bits. */
term *term_rounded_to_8_bits(device *self, term *value, int block);
term *term_from_bf16(device *self, term *value);
