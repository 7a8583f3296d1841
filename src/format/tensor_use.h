/* What a token does with each tensor, told from the header. */
#pragma once

#include "format/model_file.h"

/* Its rows are looked up. A tied embedding is multiplied as well, as the head. */
bool tensor_is_lookup(const model_tensor *tensor);
/* Whether the type fits the tensor's shape, and the runtime can use it in the tensor's role. */
bool model_tensor_takes(const model_tensor *tensor, const tensor_type *type);
/* How many of a tensor's matrices a token meets. */
double tensor_matrices_met(const model_file *model, const model_tensor *tensor);
/* Up to the last with a matrix that the graph runs. Layers that predict further tokens come last, and never run. */
int model_layers_that_run(const model_file *model);
