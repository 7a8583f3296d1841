/* A side that holds only its lower triangle is factored to the same bits. */
#include "base/random.h"
#include "rounding/feedback.h"
#include "support/support.h"

static void a_packed_side_gives_the_same_factor(void **state) {
    enum { SIZE = 288 };
    fixture *test = *state;
    float *full = POOL_ARRAY(&test->memory, float, (SIZE * SIZE)),
          *packed = POOL_ARRAY(&test->memory, float, (SIZE * SIZE));
    uint64_t seed = 3;
    for (int i = 0, at = 0; i < SIZE; i++)
        for (int j = 0; j <= i; j++)
            packed[at++] = full[i * SIZE + j] =
                i == j ? 50.0F + (float)random_below(&seed, 50) : (float)random_normal(&seed);
    for (feedback_direction direction = 0; direction < 2; direction++) {
        feedback *wanted = feedback_new(test->context, (curvature_side){SIZE, .matrix = full}, direction);
        feedback *made =
            feedback_new(test->context, (curvature_side){SIZE, .matrix = packed, .is_packed = true}, direction);
        assert_ok(test, wanted && made && made->passed);
        assert_memory_equal(made->order, wanted->order, SIZE * sizeof *made->order);
        assert_memory_equal(made->passed, wanted->passed, SIZE * made->stride * sizeof(float));
        feedback_free(wanted);
        feedback_free(made);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_packed_side_gives_the_same_factor)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
