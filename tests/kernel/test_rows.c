/* test_twins.c holds the vector kernels to these scalar ones. */
#include "base/random.h"
#include "kernel/rows.h"
#include "support/support.h"

#include <ggml.h>
#include <math.h>
#include <string.h>

enum { LONGEST = 512 };

static void activations_round_as_ggml_rounds_them(void **state) {
    (void)state;
    float v[3][LONGEST];
    char blocks[LONGEST * 2];
    uint64_t seed = 1;
    for (int i = 0; i < LONGEST; i++)
        v[0][i] = 2 * (float)random_normal(&seed);
    memset(v[0], 0, 32 * sizeof(float));
    ggml_get_type_traits(GGML_TYPE_Q8_0)->from_float_ref(v[0], blocks, LONGEST);
    ggml_get_type_traits(GGML_TYPE_Q8_0)->to_float(blocks, v[1], LONGEST);
    row_kernels_scalar.round_to_8_bits(v[2], v[0], 32, LONGEST);
    for (int i = 0; i < LONGEST; i++)
        assert_near(v[2][i], v[1][i], 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(activations_round_as_ggml_rounds_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
