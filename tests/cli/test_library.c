/* What only a program that links libsnug can ask of it. */
#include "support/tiny_model.h"

#include <math.h>
#include <stdlib.h>

#define SHORT .calibration = {.tokens = 64, .row_length = 32}

static void a_call_that_fails_has_not_passed(void **state) {
    fixture *test = *state;
    snug_result *result = snug_gate(test->context, &(snug_gate_options){"a.gguf", "b.gguf", .rule = "kev"});
    assert_int_equal(snug_result_status(result), SNUG_ERROR);
    tiny_model_write(test, "a.gguf", (tiny_model_options){.width = 32, .layers = 1});
    assert_fails(test, snug_fit(test->context, &(snug_fit_options){"a.gguf", .max_kld = NAN, SHORT}), "--max-kld");
}

static void sensitivity_needs_no_settings(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    snug_result *result = snug_sensitivity(test->context, "m.gguf", NULL);
    assert_ok(test, result);
    assert_true(snug_result_number(result, "settings.calibration.tokens") > 0);
    snug_result_free(result);
}

static void refused_settings_take_no_effect(void **state) {
    fixture *test = *state;
    assert_fails(test, snug_configure(test->context, &(snug_settings){.force = true, .cpu = "abacus"}), "abacus");
    assert_false(test->context->settings.force);
}

static char *dry_run(fixture *test) {
    snug_result *result =
        snug_fit(test->context, &(snug_fit_options){"m.gguf", .bits_per_weight = "10.25", .dry_run = true, SHORT});
    assert_ok(test, result);
    char *shown = snug_result_text(result);
    snug_result_free(result);
    return shown;
}

static void a_decimal_comma_changes_nothing(void **state) {
    fixture *test = *state;
    if (run(test, "localedef -i de_DE -f ISO-8859-1 ./comma").status != 0) {
        print_message("skipped: locales is not installed\n");
        skip();
    }
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    char *plain = dry_run(test);
    setenv("LOCPATH", test->folder, 1);
    assert_non_null(setlocale(LC_NUMERIC, "comma"));
    char *foreign = dry_run(test);
    assert_string_equal(pool_format(&test->memory, "%.1f", 0.5), "0,5");
    setlocale(LC_NUMERIC, "C");
    assert_string_equal(foreign, plain);
    free(plain);
    free(foreign);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_call_that_fails_has_not_passed),
        TEST(sensitivity_needs_no_settings),
        TEST(refused_settings_take_no_effect),
        TEST(a_decimal_comma_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
