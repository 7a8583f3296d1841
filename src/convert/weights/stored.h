/* One tensor of a checkpoint as rows of values, however it is stored: as floats, as FP8 or MXFP4 with its scales,
 * transposed, or with an adapter's update. */
#pragma once

#include "convert/adapter.h"
#include "convert/architecture.h"

typedef struct {
    /* Given by the caller. A vector has one column. */
    int64_t matrices, rows, columns;
    bool transposed;

    const safetensors_tensor *values, *scales;
    int type;                          /* ggml's, for the GGUF */
    int64_t block_rows, block_columns; /* of FP8: the values that share a scale */
    low_rank_update update;
} stored_tensor;

bool stored_exists(const checkpoint *source, const char *name);
/* The tensor must exist. `updated_as` is the name under which an adapter may update it. */
bool stored_take(checkpoint *source, const architecture *model, const char *name, const char *updated_as,
                 stored_tensor *stored);

/* Start with `{.memory = {.context = context}, .stored = tensor}`, and end by freeing the pool. */
typedef struct {
    pool memory;
    const stored_tensor *stored;
    float *values, *change, *right, *scales;
    int64_t scales_first; /* the index of the first scale at hand */
    float byte_values[256];
} row_reader;

/* Row `row` of all the matrices, in `type`: the stored tensor's own, or F32. */
bool stored_read_row(row_reader *reader, int64_t row, int type, void *out);
/* Lets what was read leave resident memory. */
void stored_release(const stored_tensor *stored);
