#include "base/result.h"
#include "support/support.h"

#include <math.h>
#include <stdlib.h>

static json_t *new_result(fixture *test) {
    json_t *result = result_new(test->context, "snug.trial/1");
    json_array_append_new(test->kept, result);
    return result;
}

static void a_result_records_its_schema_versions_and_inputs(void **state) {
    fixture *test = *state;
    json_t *result = new_result(test);
    write_string("a\xff", "abc");
    assert_ok(test, result_add_input(test->context, result, "model", "a\xff", NULL, 0));
    assert_string_equal(snug_result_string(result, "schema"), "snug.trial/1");
    assert_string_equal(snug_result_string(result, "versions.llama_cpp"), snug_llama_version());
    assert_string_equal(snug_result_string(result, "inputs.0.path"), "a\xef\xbf\xbd");
    assert_string_equal(snug_result_string(result, "inputs.0.sha256"),
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_near(snug_result_number(result, "inputs.0.bytes"), 3, 0);
    assert_fails(test, result_add_input(test->context, result, "model", "none", NULL, 0), "cannot read none");
}

static void dotted_paths_set_and_get(void **state) {
    fixture *test = *state;
    json_t *result = new_result(test);
    assert_ok(test, result_set(test->context, result, "a.b.c", json_pack("[f, s]", 0.1, "x")) &&
                        result_set(test->context, result, "a.d", result_real(NAN)));
    assert_near(snug_result_number(result, "a.b.c.0"), 0.1, 0);
    assert_true(json_is_null(result_get(result, "a.d")));
    static const char *const absent[] = {"a.d", "a.b.c.1", "a.b.c.2", "a.b.c.x", "a.b.c.-1", "a.b.c.0.0", "z.z"};
    for (size_t i = 0; i < COUNT_OF(absent); i++)
        assert_true(isnan(snug_result_number(result, absent[i])));
    assert_fails(test, result_set(test->context, result, "e", NULL), "'e'");
    assert_fails(test, result_set(test->context, result, "schema.x", json_integer(1)), "'schema.x'");
    char *printed = snug_result_json(result);
    assert_true(json_equal(printed_json(test, (outcome){.out = printed, .err = ""}), result));
    free(printed);
}

static void the_verdict_gives_the_status(void **state) {
    fixture *test = *state;
    json_t *result = new_result(test);
    assert_int_equal(snug_result_status(result), 0);
    static const struct {
        const char *verdict;
        int status;
    } cases[] = {{"PASS", 0}, {"FAIL", 1}, {"INCONCLUSIVE", 3}, {"unheard of", 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(test, result_set(test->context, result, "verdict", json_string(cases[i].verdict)));
        assert_int_equal(snug_result_status(result), cases[i].status);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_result_records_its_schema_versions_and_inputs),
        TEST(dotted_paths_set_and_get),
        TEST(the_verdict_gives_the_status),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
