/* Which rows of a checkpoint make each tensor of the GGUF, and copying them there. No value changes. */
#pragma once

#include "convert/architecture.h"
#include "convert/checkpoint.h"

/* Row r of matrix m is row `first_row + r` of that matrix in `sources`. In a vector, each element is a row. */
typedef struct {
    const safetensors_tensor **sources; /* one, or one for each matrix */
    bool source_per_matrix;
    int64_t matrices, rows, columns;
    int64_t source_rows, first_row; /* gate and up may be the halves of one matrix */
    /* If not 0, the width of heads whose two halves are interleaved: transformers rotates element i with i + width / 2,
     * and for Llama and Granite llama.cpp rotates neighbours. */
    int64_t interleaved_head;
    const float *computed; /* if given, the tensor's values, in place of all the above */
} tensor_origin;

/* Declares every tensor to the writer, with its origin at the same index. Refuses a checkpoint in which a tensor is
 * missing, is of another shape, or is left over. */
bool weights_plan(checkpoint *source, const architecture *model, model_writer *writer, tensor_origin **origins);
/* After the header. A NaN or infinity is an error that names the tensor. */
bool weights_write(const model_writer *writer, const tensor_origin *origins, output_file *file);
