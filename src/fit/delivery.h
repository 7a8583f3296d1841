/* Files and parts that wait to appear together, so that a killed run leaves nothing in the next one's way. */
#pragma once

#include "fit/output.h"

typedef struct {
    pool memory;
    const fit_inputs *inputs;
    output_file *files;
    size_t count;
    const char **superseded; /* earlier forms of the same outputs, which go once those have appeared */
    size_t superseded_count;
} delivery;

/* Takes over the whole `file`, or writes it again in parts if it is too large. Completes `output` in `into`. */
bool delivery_add(delivery *self, const model_writer *header, rounded_tensors rounded, output_file *file,
                  const digest *hash, json_t *into);
bool delivery_commit(delivery *self);
void delivery_close(delivery *self);
