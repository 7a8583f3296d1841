#include "base/quantile.h"
#include "base/random.h"
#include "support/support.h"

#include <math.h>
#include <string.h>

static void selecting_gives_what_sorting_gives(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 2000; trial++) {
        double values[64], sorted[64];
        int64_t count = 1 + trial % 64;
        /* From all alike to all different, with some infinite. */
        for (int64_t i = 0; i < count; i++)
            values[i] = random_below(&seed, 20) ? (double)random_below(&seed, 1 + trial / 4) : INFINITY;
        memcpy(sorted, values, count * sizeof *values);
        sort_doubles(sorted, count);
        double fractions[] = {random_uniform(&seed), 0, 0.5, 1};
        for (size_t i = 0; i < COUNT_OF(fractions); i++)
            assert_true(unsorted_quantile(values, count, fractions[i]) == sorted_quantile(sorted, count, fractions[i]));
    }
    assert_true(isnan(unsorted_quantile((double[]){NAN, NAN, NAN, NAN}, 4, 0.4)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(selecting_gives_what_sorting_gives)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
