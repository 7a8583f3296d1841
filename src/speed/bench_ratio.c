/* Timings are too few to resample, so the interval is Student's, on the logarithms of paired ratios. */
#include "speed/bench.h"

#include <math.h>

/* The 97.5th percentile. Past the table, the first terms of its Cornish-Fisher series are right to 0.2%. */
static double student_quantile(int64_t freedom) {
    static const double TABLE[] = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365};
    double n = (double)freedom;
    return freedom >= 1 && freedom <= (int64_t)COUNT_OF(TABLE) ? TABLE[freedom - 1]
                                                               : 1.96 + 2.372 / n + 2.823 / (n * n);
}

json_t *ratio_with_interval(const double *ratios, int64_t count) {
    double mean = 0, squares = 0, n = (double)count;
    for (int64_t i = 0; i < count; i++)
        mean += log(ratios[i]) / n;
    for (int64_t i = 0; i < count; i++)
        squares += pow(log(ratios[i]) - mean, 2);
    double reach = student_quantile(count - 1) * sqrt(squares / (n - 1) / n);
    return json_pack("{s:o, s:[o, o]}", "value", result_real(exp(mean)), "ci95", result_real(exp(mean - reach)),
                     result_real(exp(mean + reach)));
}
