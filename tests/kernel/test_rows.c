/* Every twin that this processor runs, against the scalar kernel, at lengths that leave every kind of tail. */
#include "base/host.h"
#include "base/random.h"
#include "kernel/rows.h"
#include "support/support.h"

#include <ggml.h>
#include <math.h>
#include <string.h>

enum { LONGEST = 512, GUARD = 16, ARRAYS = 5, KERNEL_COUNT = 13 };
typedef float arrays[ARRAYS][LONGEST + GUARD];

static void apply(const row_kernels *kernels, int which, arrays v, int64_t count) {
    switch (which) {
    case 0:
        kernels->add(v[0], v[1], v[2], count);
        break;
    case 1:
        kernels->multiply(v[0], v[0], v[2], count);
        break;
    case 2:
        kernels->scale(v[0], v[1], 1.5F, -2, count);
        break;
    case 3:
        kernels->add_scaled(v[0], v[1], -0.5F, count);
        break;
    case 4:
        kernels->add_product(v[0], v[1], v[2], 3, count);
        break;
    case 5:
        v[0][0] = kernels->dot(v[1], v[2], count) / (float)count;
        break;
    case 6:
        v[1][0] = -INFINITY;
        kernels->softmax(v[0], v[1], 0.8F, 1, count);
        break;
    case 7:
        v[1][0] = kernels->softmax(v[0], NULL, 30, -INFINITY, count);
        break;
    case 8:
        row_kernels_scalar.softmax(v[1], NULL, 1, -INFINITY, count);
        kernels->softmax_reverse(v[0], v[1], 0.8F, count);
        break;
    case 9:
        v[1][0] = -200;
        kernels->swiglu(v[0], v[1], v[2], count);
        break;
    case 10:
        v[3][0] = 200;
        kernels->swiglu_reverse(v[0], v[1], v[2], v[3], v[4], count);
        break;
    case 11: {
        uint16_t narrowed[LONGEST + GUARD] = {0};
        v[1][0] = 1 + 0x1p-8F;
        kernels->to_bf16(narrowed, v[1], count);
        for (int i = 0; i < LONGEST + GUARD; i++)
            v[0][i] = (float)(narrowed[i] % 16) + (float)(narrowed[i] >> 4) / 64;
        break;
    }
    default:
        kernels->round_to_8_bits(v[0], v[1], 32, count / 32 * 32);
        kernels->round_to_8_bits(v[2], v[2], 256, count / 256 * 256);
    }
}

static void fill(arrays v, uint64_t seed) {
    for (int i = 0; i < ARRAYS; i++)
        for (int j = 0; j < LONGEST + GUARD; j++)
            v[i][j] = 2 * (float)random_normal(&seed);
}

static void twins_agree_with_the_scalar_kernels(void **state) {
    (void)state;
    for (int level = CPU_SCALAR + 1; level < CPU_LEVEL_COUNT; level++) {
        for (int64_t count = 1; host_runs(level) && count <= LONGEST; count += count < 64 ? 1 : 64) {
            for (int which = 0; which < KERNEL_COUNT; which++) {
                arrays expected, got;
                fill(expected, count);
                memcpy(got, expected, sizeof got);
                apply(&row_kernels_scalar, which, expected, count);
                apply(KERNELS(row_kernels, level), which, got, count);
                for (int i = 0; i < ARRAYS; i++)
                    for (int j = 0; j < LONGEST + GUARD; j++)
                        if (got[i][j] != expected[i][j])
                            assert_near(got[i][j], expected[i][j], 1e-5 * (1 + fabsf(expected[i][j])));
            }
        }
    }
}

static void activations_round_as_ggml_rounds_them(void **state) {
    (void)state;
    arrays v;
    char blocks[LONGEST * 2];
    fill(v, 1);
    memset(v[0], 0, 32 * sizeof(float));
    ggml_get_type_traits(GGML_TYPE_Q8_0)->from_float_ref(v[0], blocks, LONGEST);
    ggml_get_type_traits(GGML_TYPE_Q8_0)->to_float(blocks, v[1], LONGEST);
    row_kernels_scalar.round_to_8_bits(v[2], v[0], 32, LONGEST);
    for (int i = 0; i < LONGEST; i++)
        assert_near(v[2][i], v[1][i], 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(twins_agree_with_the_scalar_kernels),
                                       TEST(activations_round_as_ggml_rounds_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
