/* Curvature from an importance matrix, which gives H's diagonal and nothing of G. Private to the curvature files. */
#pragma once

#include "format/imatrix.h"

bool guess_is_possible(const imatrix *importance, const model_tensor *weight);
/* NULL where the matrix has no entry. */
const float *guess_input(const imatrix *importance, const model_tensor *weight, int64_t matrix);
/* G's diagonal. */
const float *guess_output(pool *memory, const model_file *model, const imatrix *importance, const model_tensor *weight,
                          int64_t matrix);
