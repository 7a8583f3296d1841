/* The two layouts behind imatrix_open and imatrix_save. */
#pragma once

#include "base/output.h"
#include "format/imatrix.h"

bool imatrix_read_gguf(imatrix *matrix);
bool imatrix_write_gguf(const imatrix *matrix, output_file *file);

/* Leaves the entries indexed. */
bool imatrix_read_dat(imatrix *matrix);
bool imatrix_write_dat(const imatrix *matrix, output_file *file);

/* Of the busiest of its matrices. */
double imatrix_most_tokens(const imatrix_entry *entry);
/* Sets one matrix's means from stored floats, which need not be aligned, and refuses any that is no mean square. */
bool imatrix_set_means(const imatrix *matrix, imatrix_entry *entry, int64_t index, const uint8_t *sums, double divisor);
/* One matrix's means, times `factor`. */
bool imatrix_write_sums(output_file *file, const imatrix_entry *entry, int64_t index, double factor);
