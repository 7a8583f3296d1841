#include "base/limited_json.h"
#include "support/support.h"

#include <string.h>

/* A list of `count` zeros that is never closed, so that jansson refuses it at its first comma, and builds nothing. */
static const char *refusal_of_numbers(fixture *test, size_t count, size_t flags) {
    char *bytes = pool_alloc(&test->memory, 2 * count, 1);
    for (size_t i = 0; i < 2 * count; i++)
        bytes[i] = ",0"[i % 2];
    bytes[0] = '[';
    bytes[1] = ' ';
    context_begin(test->context);
    assert_null(limited_json_parse(test->context, bytes, 2 * count, flags));
    return snug_error(test->context);
}

static void values_are_counted_before_they_are_parsed(void **state) {
    size_t most = LIMITED_JSON_MAX_VALUES;
    assert_contains(refusal_of_numbers(*state, most, 0), "unexpected token");
    assert_contains(refusal_of_numbers(*state, most + 1, 0), "past the limit");
    most += LIMITED_JSON_MAX_TOKEN_IDS;
    assert_contains(refusal_of_numbers(*state, most, LIMITED_JSON_TOKEN_IDS), "unexpected token");
    assert_contains(refusal_of_numbers(*state, most + 1, LIMITED_JSON_TOKEN_IDS), "past the limit");
}

static void only_the_first_value_counts_and_not_its_strings(void **state) {
    fixture *test = *state;
    char deep[LIMITED_JSON_MAX_DEPTH + 2] = "";
    memset(deep, '[', LIMITED_JSON_MAX_DEPTH + 1);
    json_error_t error;
    assert_null(limited_json_load_string(pool_format(&test->memory, "\n\n%s", deep), 0, &error));
    assert_contains(error.text, "past the limit");
    assert_int_equal(error.line, 3);
    json_t *first = limited_json_load_string(pool_format(&test->memory, "[\"\\\"%s\"]\n%s", deep, deep),
                                             JSON_DISABLE_EOF_CHECK, &error);
    assert_string_equal(json_string_value(json_array_get(first, 0)) + 1, deep);
    json_decref(first);
}

static void an_empty_file_is_called_so(void **state) {
    assert_refused(run(*state, ": > fit.json; snug report fit.json -o page.html"), "it is empty");
    assert_refused(run(*state, "snug panel verify fit.json"), "it is empty");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(values_are_counted_before_they_are_parsed),
                                       TEST(only_the_first_value_counts_and_not_its_strings),
                                       TEST(an_empty_file_is_called_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
