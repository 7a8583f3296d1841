/* A LoRA adapter as PEFT saves it. Its tensors join those of its base, under the names of the base's modules. */
#pragma once

#include "convert/checkpoint.h"

/* W + scale · left · right. DoRA then gives each row the length in `magnitudes`. */
typedef struct {
    const safetensors_tensor *left, *right, *magnitudes; /* `left` is NULL where the adapter leaves a matrix alone */
    int64_t rank;
    float scale;
    bool transposed; /* both factors, as an embedding's are stored */
} low_rank_update;

/* Refuses the kinds of adapter that are no such sum. */
bool adapter_check(const checkpoint *source);
/* Whether the adapter has an update for the matrix of this name. */
bool adapter_updates(const checkpoint *source, const char *name);
/* The update of a matrix of this shape, if any. Marks its tensors as used. */
bool adapter_take_update(checkpoint *source, const char *name, int64_t rows, int64_t columns, low_rank_update *update);
