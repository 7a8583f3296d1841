/* An importance matrix from one forward replay: the mean square of every input to every matrix product in the layers.
 */
#pragma once

#include "format/imatrix.h"
#include "format/token_row.h"
#include "graph/site.h"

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
/* Whether llama-imatrix gives this weight of the site an entry, unasked. */
bool imatrix_records(const tap_site *site, const model_tensor *weight);
/* Adds what one site saw to the weight's entry: each matrix's count of tokens, and its sums of squared inputs. */
bool imatrix_add_sums(imatrix *matrix, const model_tensor *weight, int64_t matrices, const double *counts,
                      const double *squares);
/* About what the entries take, in memory or in a file. */
uint64_t imatrix_collected_bytes(const model_file *model);
