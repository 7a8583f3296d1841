/* Which rows of a checkpoint make each tensor of the GGUF, and copying them there. */
#pragma once

#include "convert/weights/stored.h"

/* Runs of `width` that lie in `groups` groups of `members`, and are wanted one from each group in turn. */
typedef struct {
    int64_t start, groups, members, width; /* no groups: the order stays */
} tiling;

/* Row r of a matrix is row `first_row + r * row_step` of its source, after tiling. In a vector, each element is a row.
 */
typedef struct {
    stored_tensor *sources; /* one, or one for each matrix */
    bool source_per_matrix;
    int64_t matrices, rows, columns;
    int64_t first_row, row_step;
    tiling row_order, column_order;
    int64_t interleaved_head; /* the width of heads whose two halves are interleaved, or 0 */
    unsigned traits;          /* PLUS_ONE and MINUS_EXP change the values */
    const float *computed;    /* if given, the tensor's values, in place of all the above */
} tensor_origin;

/* Declares every tensor to the writer, with its origin at the same index. Refuses a checkpoint in which a tensor is
 * missing, is of another shape, or is left over. */
bool weights_plan(checkpoint *source, const architecture *model, model_writer *writer, tensor_origin **origins);
/* After the header. A NaN or infinity is an error that names the tensor. */
bool weights_write(const model_writer *writer, const tensor_origin *origins, output_file *file);
