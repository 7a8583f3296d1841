#include "base/random.h"
#include "base/text.h"
#include "support/support.h"

#include <stdlib.h>
#include <string.h>

static void text_grows_and_stays_terminated(void **state) {
    (void)state;
    text out = {0};
    for (int i = 0; i < 1000; i++) {
        text_printf(&out, "%03d", i);
        text_add(&out, ",;", 1);
        assert_int_equal(strlen(out.bytes), out.length);
    }
    assert_string_equal(out.bytes + 3992, "998,999,");
    text_free(&out);
    char *empty = text_finish(&out);
    assert_string_equal(empty, "");
    free(empty);
}

static void a_failed_addition_is_never_handed_on(void **state) {
    (void)state;
    text out = {0};
    text_add(&out, "a", 1);
    text_add(&out, "", SIZE_MAX / 2);
    text_printf(&out, "b");
    assert_null(text_finish(&out));
}

static void control_characters_are_spelled_out(void **state) {
    fixture *test = *state;
    static const char reorders[] = {(char)0xe2, (char)0x80, (char)0xae, 0};
    static const char *const cases[][3] = {
        {"naïve", "naïve ", "naïve"}, {"a\n\t", "a\\n\\t ", "a??"},     {"\x1b[2J", "\\x1b[2J", "?[2J"},
        {"\xff", "\\xff  ", "?"},     {"\xc2\x9b", "\\xc2\\x9b", "??"}, {reorders, "\\xe2\\x80\\xae", "???"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        text out = {0};
        text_add_printable(&out, cases[i][0], 6);
        assert_string_equal(out.bytes, cases[i][1]);
        text_free(&out);
        char *copy = pool_format(&test->memory, "%s", cases[i][0]);
        text_make_printable(copy);
        assert_string_equal(copy, cases[i][2]);
    }
}

static void a_shell_reads_back_every_word(void **state) {
    fixture *test = *state;
    static const char alphabet[] = "ab '\"\\$`*?~!#&;|<>(){}[]=\n\t\x1b\xc3\xa9\xff";
    text command = {0}, wanted = {0};
    for (uint64_t i = 0, random = 1; i < 300; i++) {
        char word[8] = "";
        for (uint64_t at = random_below(&random, sizeof word); at-- > 0;)
            word[at] = alphabet[random_below(&random, sizeof alphabet - 1)];
        text_printf(&command, " ");
        text_add_shell_word(&command, word);
        text_printf(&wanted, "<%s>", word);
    }
    assert_null(strpbrk(command.bytes, "\n\x1b"));
    assert_string_equal(run_ok(test, "printf '<%%s>' %s", command.bytes).out, wanted.bytes);
    text_free(&command);
    text_free(&wanted);
}

static void slips_find_their_word(void **state) {
    (void)state;
    snug_strings words = {(const char *[]){"--size", "--types", "--tokens", "compare", "Q4_K"}, 5};
    static const char *const cases[][2] = {
        {"--szie", "--size"}, {"--type", "--types"}, {"-tokens", "--tokens"}, {"compair", "compare"}, {"q4k", "Q4_K"},
        {"banana", "none"},   {"", "none"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *nearest = snug_nearest_word(cases[i][0], words);
        assert_string_equal(nearest ? nearest : "none", cases[i][1]);
    }
    char longest[500] = "";
    memset(longest, 'x', sizeof longest - 1);
    assert_null(snug_nearest_word(longest, words));
    assert_null(snug_nearest_word("a", (snug_strings){0}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(text_grows_and_stays_terminated),
        TEST(a_failed_addition_is_never_handed_on),
        TEST(control_characters_are_spelled_out),
        TEST(a_shell_reads_back_every_word),
        TEST(slips_find_their_word),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
