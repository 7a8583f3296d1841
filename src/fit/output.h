/* The names of what `fit` writes, and whether they are free. */
#pragma once

#include "fit/file.h"

enum { FIT_MOST_PARTS = 900 }; /* every part is open until all appear */

const char *fit_output_path(pool *memory, const fit_inputs *inputs, const plan *choices, size_t index);
const char *fit_part_path(pool *memory, const char *path, size_t part, size_t count);
/* What the headers of a file and its parts take at most. Refuses a limit that would make too many parts. */
bool fit_header_bytes(const fit_inputs *inputs, const model_writer *header, uint64_t *bytes);
/* Refuses, before the long work, outputs that could not be written. */
bool fit_check_outputs(const fit_inputs *inputs, const plan *choices);
