/* Tensor types by their GGUF number: all of the linked ggml's, and the others that table.c lists. */
#pragma once

#include "base/context.h"

#include <ggml.h>

typedef struct {
    int id;
    char name[16]; /* upper case, as in Q4_K */
    int block;     /* weights in a block; a row holds whole blocks */
    int block_bytes;
    int row_header_bytes; /* before a row's blocks: the row's own scale */
    bool standard;        /* known to the linked ggml, so that `id` is an enum ggml_type */
    int row_group;        /* rows that are stored interleaved; a matrix holds whole groups */
} tensor_type;

enum { TENSOR_TYPE_ID_LIMIT = 400 };

bool tensor_type_find(int64_t id, tensor_type *type);
/* For an id that is known to exist. */
tensor_type tensor_type_of(int id);
/* In any letter case. The error suggests the nearest name. */
bool tensor_type_parse(snug_context *context, const char *name, tensor_type *type);
uint64_t tensor_type_row_bytes(const tensor_type *type, int64_t columns);
/* Bits for a weight, without the row header. */
double tensor_type_bits(const tensor_type *type);
/* As ggml or ik_llama.cpp spells it, whose tools mind the letter case: q4_K, iq4_ks. */
const char *tensor_type_spelling(int id);

/* Whether the type's blocks and row groups fit a tensor of this shape. */
bool tensor_type_fits(const tensor_type *type, const int64_t *shape);
/* Floats and quantized types that a quantizer can write; not integers, nor ggml's types for activations. */
bool tensor_type_holds_weights(int id);
/* The candidate nearest in bits, the larger of two as near, among those that fit `shape`, which may be NULL. -1 if
 * none fits. */
int tensor_type_nearest(const tensor_type *type, const int64_t *shape, const int *candidates, size_t count);

/* The standard quantized types that have an encoder. */
const int *rounding_types(size_t *count);
/* The same, followed by ik_llama.cpp's. An _R4 type holds the same values as its base, in interleaved rows. */
const int *rounding_types_with_ik(size_t *count);
/* How many activations share a scale when a CPU multiplies them with such weights: 32, 256, or 0 for floats. */
int tensor_type_activation_block(int id);

bool tensor_type_is_decodable(int id);
/* As the runtime's dequantizer reads a row that is not interleaved. Where rows have no header, `count` may be any whole
 * number of blocks. */
void tensor_type_decode(int id, const void *bytes, float *values, int64_t count);
/* A row of a matrix of any decodable type, as the runtime's products read it. ik_llama.cpp's products differ a little
 * from its dequantizer for IQ2_KT, IQ3_KT and IQ6_K. */
void tensor_type_decode_row(const tensor_type *type, const void *matrix, int64_t row, float *values, int64_t columns);
/* For F32, F16 and BF16. */
bool tensor_type_all_finite(int id, const void *values, int64_t count);
