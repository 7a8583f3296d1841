/* Importance matrices from stock llama-imatrix, and comparing two. */
#pragma once

#include "format/imatrix.h"
#include "support.h"

/* Writes text.txt, seeded, and runs the tool on `chunks` chunks of 64 tokens. `flags` may be empty. */
void stock_imatrix(fixture *test, const char *model, const char *output, int chunks, uint64_t seed, const char *flags);

typedef struct {
    double mean;   /* the largest relative difference of any mean square */
    double tokens; /* the largest difference of any count */
} imatrix_difference;

/* The two files must have the same entries, of the same lengths. */
imatrix_difference compare_imatrices(fixture *test, const char *path, const char *other_path);
