#include "support/support.h"

static void blocks_are_zeroed_and_aligned(void **state) {
    fixture *test = *state;
    static const uint8_t zeros[200];
    for (uint64_t size = 0; size < sizeof zeros; size++) {
        const uint8_t *block = pool_alloc(&test->memory, size, 1);
        assert_non_null(block);
        assert_int_equal((uintptr_t)block % 64, 0);
        assert_memory_equal(block, zeros, size);
    }
}

static void a_size_that_overflows_fails_and_is_remembered(void **state) {
    fixture *test = *state;
    pool memory = {.context = test->context};
    assert_fails(test, pool_alloc(&memory, UINT64_C(1) << 32, UINT64_C(1) << 32), "out of memory");
    assert_fails(test, pool_alloc(&memory, UINT64_MAX, 1), "out of memory");
    assert_non_null(pool_alloc(&memory, 1, 1));
    assert_true(memory.failed);
    pool_free(&memory);
    assert_false(memory.failed);
    assert_string_equal(pool_format(&memory, "%s-%d", pool_string(&memory, "abc", 2), 7), "ab-7");
    pool_free(&memory);
}

static void a_growing_array_keeps_its_elements(void **state) {
    fixture *test = *state;
    int *array = NULL;
    for (int count = 0; count < 1000; count++) {
        array = pool_grow(&test->memory, array, count, sizeof *array);
        array[count] = count;
    }
    for (int i = 0; i < 1000; i++)
        assert_int_equal(array[i], i);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(blocks_are_zeroed_and_aligned),
        TEST(a_size_that_overflows_fails_and_is_remembered),
        TEST(a_growing_array_keeps_its_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
