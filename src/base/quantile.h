/* Order statistics. */
#pragma once

#include <stdint.h>

/* Linear between neighbours, as llama-perplexity and NumPy do it. */
double sorted_quantile(const double *sorted, int64_t count, double fraction);
/* The same value without sorting, in linear time. It reorders the values. */
double unsorted_quantile(double *values, int64_t count, double fraction);
void sort_doubles(double *values, int64_t count);
