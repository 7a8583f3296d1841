/* The tensors that snug knows by llama.cpp's names for them. */
#pragma once

#include "format/model_file.h"

/* The table of tokens, or NULL. */
const model_tensor *model_embedding(const model_file *model);
/* Of its hidden states; 0 without an embedding. */
int64_t model_width(const model_file *model);
/* Whether the embedding is also the head. */
bool model_is_tied(const model_file *model);
/* One matrix for each expert. */
bool model_tensor_is_expert_stack(const model_tensor *tensor);
/* The gate beside an up projection; NULL for any other tensor. */
const model_tensor *model_gate_of(const model_file *model, const model_tensor *up);
bool model_has_quantized_weights(const model_file *model);
