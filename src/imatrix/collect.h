/* An importance matrix from one forward replay: the mean square of every input to every matrix product in the layers.
 */
#pragma once

#include "format/imatrix.h"
#include "format/token_row.h"

/* The first row that the model gives a NaN or an infinity on. */
typedef struct {
    size_t row;
    const char *cause; /* NULL if there is none */
} imatrix_setback;

/* Adds the entries to `matrix`, and indexes it. The head's, if asked for, has the name of its tensor, which is the
 * embedding's where the two are tied. After a setback the entries are of the rows before it; with no such row, it is an
 * error. */
bool imatrix_collect(const model_file *model, const token_row *rows, size_t count, bool with_head, imatrix *matrix,
                     imatrix_setback *setback);
/* About what the entries take, in memory or in a file. */
uint64_t imatrix_collected_bytes(const model_file *model);
