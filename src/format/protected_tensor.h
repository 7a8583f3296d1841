/* Tensors that are never quantized, told from their name, shape and stored type. */
#pragma once

#include "format/model_file.h"

/* What such a tensor is, as in "a norm" or "a router"; NULL for one that may be quantized. It covers every tensor that
 * llama-quantize leaves alone. */
const char *tensor_protection(const model_tensor *tensor);

/* The two programs called llama-quantize. */
typedef enum { QUANTIZER_LLAMA, QUANTIZER_IK } quantizer;

/* llama.cpp's, unless some tensor has a type that only the other writes. */
quantizer quantizer_for(const model_tensor *tensors, size_t count);
/* Whether that program copies the tensor whatever a rule says. */
bool quantizer_skips(quantizer tool, const model_tensor *tensor);
