/* The tensors that snug knows by llama.cpp's names for them. */
#pragma once

#include "format/model_file.h"

/* The table of tokens, or NULL. */
const model_tensor *model_embedding(const model_file *model);
/* Of its hidden states; 0 without an embedding. */
int64_t model_width(const model_file *model);
/* The tokens that its embedding has rows for; 0 without one. */
int64_t model_vocabulary_rows(const model_file *model);
/* Whether the embedding is also the head. */
bool model_is_tied(const model_file *model);
/* ik_llama.cpp, if any has one of its types. */
runtime_kind tensors_runtime(const model_tensor *tensors, size_t count);
/* One matrix for each expert. */
bool model_tensor_is_expert_stack(const model_tensor *tensor);
/* DeepSeek V4's attn_output_a is one matrix for each group of heads. Files store them as one, and libllama parts them
 * as it loads. So does model_open, and the writer joins them again. */
void model_part_grouped_tensors(model_file *model);
model_tensor model_tensor_as_stored(const model_tensor *tensor);
/* The most tokens that a layer makes one key of; 0 if none does. Until a row has that many, the layer's compressor
 * plays no part. */
int64_t model_longest_compression(const model_file *model);
/* The gate beside an up projection; NULL for any other tensor. */
const model_tensor *model_gate_of(const model_file *model, const model_tensor *up);
bool model_has_quantized_weights(const model_file *model);
