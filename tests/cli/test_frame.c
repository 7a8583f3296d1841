/* What every command shares: flags, help, suggestions and exit statuses. */
#include "support/programs.h"

#include <stdlib.h>
#include <string.h>

static void write_model(const char *path) {
    write_bytes(path, (char[24]){"GGUF\3"}, 24);
}

static void the_version_and_the_overview(void **state) {
    fixture *test = *state;
    assert_string_equal(run_ok(test, "snug --version").out,
                        pool_format(&test->memory, "snug %s, llama.cpp %s\n", snug_version(), snug_llama_version()));
    const char *overview = run_ok(test, "snug --help").out;
    assert_contains(overview, "\n  inspect ");
    assert_string_equal(run_ok(test, "snug -h").out, overview);
    assert_refused(run(test, "snug"), overview);
}

static void a_terminal_sees_the_text_of_a_result_that_is_saved(void **state) {
    fixture *test = *state;
    require_program(test, "script");
    write_model("m.gguf");
    const char *words = run_ok(test, "snug inspect m.gguf").out;
    assert_string_equal(run_ok(test, "script -qec 'snug inspect m.gguf --json > saved' /dev/null | tr -d '\\r'").out,
                        words);
    printed_json(test, run_ok(test, "cat saved"));
    assert_string_equal(run_ok(test, "script -qec 'snug inspect m.gguf --json -q > saved' /dev/null").out, "");
    assert_string_equal(run_ok(test, "snug inspect m.gguf --json").err, "");
}

static void slips_get_a_suggestion(void **state) {
    static const char *const cases[][2] = {
        {"inpsect a", "did you mean inspect?"},
        {"banana", "no command 'banana'; see snug --help"},
        {"import a --ouptut b", "import has no flag --ouptut; did you mean --output?"},
        {"import a --jsno=1", "did you mean --json?"},
        {"import a --out b", "did you mean --output?"},
        {"import a -x", "import has no flag -x; see"},
        {"help fti", "did you mean fit?"},
        {"panel", "panel needs a second word"},
        {"import a $'\\033[2J'", "unexpected argument '?[2J'"},
        {"import a --something-else", "see snug import --help"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(run(*state, "snug %s", cases[i][0]), cases[i][1]);
}

static void bad_values_are_named(void **state) {
    static const char *const cases[][2] = {
        {"", "import needs SOURCE; for example: snug import"},
        {"a b", "unexpected argument 'b'"},
        {"a -o", "-o needs a value"},
        {"a -o --json", "-o needs a value"},
        {"a --output=", "--output needs a value"},
        {"a -o b --output c", "--output is given twice"},
        {"a --json=yes", "--json takes no value"},
        {"a -t 0", "-t needs a whole number above 0, not '0'"},
        {"a -t 2x", "not '2x'"},
        {"a -t 99999999999999999999", "needs a whole number"},
        {"a -t 9223372036854775807k", "needs a whole number"},
        {"a -t 2k", "between 1 and 1024"},
        {"a --memory lots", "--memory needs a size such as 4GB"},
        {"a --cpu z80", "'z80'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        outcome ran = run(*state, "snug import %s", cases[i][0]);
        assert_refused(ran, cases[i][1]);
        assert_string_equal(ran.out, "");
    }
}

static void flags_come_in_any_order_and_spelling(void **state) {
    fixture *test = *state;
    write_model("-a.gguf");
    const char *wanted = run_ok(test, "snug inspect ./-a.gguf").out;
    assert_string_equal(run_ok(test, "snug inspect --threads=1 --memory 1.5GiB -q --cpu SCALAR -- -a.gguf").out,
                        wanted);
    assert_string_equal(run_ok(test, "snug inspect -t 1k ./-a.gguf -t 2").out, wanted);
    outcome ran = run_ok(test, "snug inspect --json ./-a.gguf");
    assert_string_equal(snug_result_string(printed_json(test, ran), "schema"), "snug.inspect/1");
    assert_string_equal(ran.err, "");
}

static void a_result_that_cannot_be_printed_is_an_error(void **state) {
    write_model("a.gguf");
    assert_refused(run(*state, "snug inspect a.gguf > /dev/full"), "cannot print the result");
}

int main(void) {
    setenv("HF_HUB_OFFLINE", "1", 1);
    const struct CMUnitTest tests[] = {
        TEST(the_version_and_the_overview),
        TEST(a_terminal_sees_the_text_of_a_result_that_is_saved),
        TEST(slips_get_a_suggestion),
        TEST(bad_values_are_named),
        TEST(flags_come_in_any_order_and_spelling),
        TEST(a_result_that_cannot_be_printed_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
