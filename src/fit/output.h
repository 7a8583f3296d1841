/* The names of what `fit` writes, whether they are free, and how the files come to appear under them. */
#pragma once

#include "fit/salvage.h"

enum { FIT_MOST_PARTS = 900 }; /* every part is open until all appear */

const char *fit_output_path(pool *memory, const fit_inputs *inputs, const plan *choices, size_t index);
const char *fit_part_path(pool *memory, const char *path, size_t part, size_t count);
/* What the headers of a file and its parts take at most. Refuses a limit that would make too many parts. */
bool fit_header_bytes(const fit_inputs *inputs, const model_writer *header, uint64_t *bytes);
/* Refuses, before the long work, outputs that could not be written. `parts` receives what is there of split ones. */
bool fit_check_outputs(pool *memory, const fit_inputs *inputs, const plan *choices, snug_strings *parts);

/* The same once the types are chosen, and with them a default name. */
bool fit_check_own_name(const fit_inputs *inputs, const plan *choices, size_t index);

/* After a success: removes the hidden, unfinished files that a killed fit of other sizes left beside the outputs. */
void fit_remove_leftovers(const fit_inputs *inputs);

/* Files and parts that wait to appear together, so that a killed run leaves nothing in the next one's way. */
typedef struct {
    pool memory;
    const fit_inputs *inputs;
    const work_folder *work;
    const char *first_path;
    output_file *files;
    size_t count;
    const char **superseded; /* earlier forms of the same outputs, which go once those have appeared */
    size_t superseded_count;
} delivery;

/* Takes over the whole `file`, or writes it again in parts if it is too large. Completes `output` in `into`. */
bool delivery_add(delivery *self, const model_writer *header, rounded_tensors rounded, output_file *file,
                  const digest *hash, json_t *into);
/* Takes over a file that goes with the models. Other fits may share it, so the same bytes are no obstacle. */
bool delivery_add_companion(delivery *self, output_file *file, const digest *hash);
bool delivery_commit(delivery *self);
void delivery_close(delivery *self);
