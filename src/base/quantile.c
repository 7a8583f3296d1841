#include "base/quantile.h"

#include <math.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void sort_doubles(double *values, int64_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
}

double sorted_quantile(const double *sorted, int64_t count, double fraction) {
    double place = fraction * (double)(count - 1), beyond = place - floor(place);
    const double *below = sorted + (int64_t)place;
    return beyond == 0 || below[0] == below[1] ? below[0] : (1 - beyond) * below[0] + beyond * below[1];
}
