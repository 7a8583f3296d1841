#include "base/size.h"
#include "support/support.h"

static void sizes_read_as_people_write_them(void **state) {
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {{"4GB", 4000000000}, {"3.5GiB", 3758096384}, {"900m", 900000000}, {"90.9 MB", 90900000},
                 {"1234", 1234},      {"2kib", 2048},         {".5G", 500000000},  {" 7 b ", 7}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t bytes = 0;
        assert_true(snug_parse_size(cases[i].text, &bytes));
        assert_int_equal(bytes, cases[i].bytes);
    }
}

static void ambiguous_and_huge_sizes_are_refused(void **state) {
    (void)state;
    static const char *const cases[] = {"", "GB", "-1GB", "3,5GB", "1.2.3", "4GBx", "1e9", "99999999TB", "."};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_false(snug_parse_size(cases[i], &(uint64_t){0}));
}

static void sizes_print_in_decimal_units(void **state) {
    (void)state;
    assert_string_equal(size_describe(999).text, "999 B");
    assert_string_equal(size_describe(90900000).text, "90.9 MB");
    assert_string_equal(size_describe(999999999).text, "1.00 GB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(sizes_read_as_people_write_them),
        TEST(ambiguous_and_huge_sizes_are_refused),
        TEST(sizes_print_in_decimal_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
