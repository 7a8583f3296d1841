/* The table of tensor types. A new type is an entry in table.c and, if snug is to write it, an encoder in encoders/. */
#pragma once

#include "types/encoders/encoder.h"
#include "types/ik/format.h"
#include "types/overflow.h"

/* How llama.cpp multiplies weights of a type. kernel_times.h says how fast. */
typedef struct {
    bool are_known;
    int halves[BACKEND_COUNT]; /* what is kept in F16; from bit 0: activations, block scales, block sums, outputs */
    bool runs_on_gpus;
} type_kernels;

typedef struct {
    int id;                       /* in a GGUF */
    const block_encoder *encoder; /* NULL: snug writes no blocks of it */
    type_kernels kernels;

    /* The rest is asked of the linked ggml, and stated only for a type that it lacks. See tensor_type.h. */
    struct {
        const char *spelling;
        int block, block_bytes, row_header_bytes, row_group;
    } layout;
    const ik_format *format; /* NULL: snug can size it, but not read it */
    int activation_block;
} type_entry;

/* All zeros for an id without an entry, such as an integer type, or one that a newer ggml has added. */
const type_entry *type_entry_of(int64_t id);
type_kernels type_kernels_of(int id);
