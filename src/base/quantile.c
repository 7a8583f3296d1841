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

/* Hoare's FIND: gives `place` the value that sorting would, with none greater before it and none less after it. */
static void settle_place(double *values, int64_t count, int64_t place) {
    for (int64_t first = 0, last = count - 1; first < last;) {
        double pivot = values[place];
        int64_t up = first, down = last;
        while (up <= down) {
            while (values[up] < pivot)
                up++;
            while (pivot < values[down])
                down--;
            if (up > down)
                break;
            double moved = values[up];
            values[up++] = values[down];
            values[down--] = moved;
        }
        first = down < place ? up : first;
        last = place < up ? down : last;
    }
}

double unsorted_quantile(double *values, int64_t count, double fraction) {
    int64_t below = (int64_t)(fraction * (double)(count - 1));
    settle_place(values, count, below);
    settle_place(values + below + 1, count - below - 1, 0);
    return sorted_quantile(values, count, fraction);
}
