/* Curvature from an importance matrix, which gives H's diagonal and nothing of G. Private to the curvature files. */
#pragma once

#include "format/imatrix.h"
#include "types/overflow.h"

bool guess_is_possible(const imatrix *importance, const model_tensor *weight);
/* NULL where the matrix has no entry. */
const float *guess_input(const imatrix *importance, const model_tensor *weight, int64_t matrix);
/* On the high side for the inputs; zeros for the outputs, and where the weight has no entry. */
product_peaks guess_peaks(const imatrix *importance, const model_tensor *weight);
/* How much the weights of this one's kind matter, in all layers together. */
double guess_kind_weight(const model_file *model, const model_tensor *weight);
/* G's diagonal. */
const float *guess_output(pool *memory, const model_file *model, const imatrix *importance, const model_tensor *weight,
                          int64_t matrix);
