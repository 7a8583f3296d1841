#include "base/file.h"
#include "base/output.h"
#include "support/support.h"

#include <string.h>

static void assert_holds(fixture *test, const char *path, const char *wanted) {
    assert_string_equal(run_ok(test, "cat '%s'", path).out, wanted);
}

static void a_file_appears_whole_or_not_at_all(void **state) {
    fixture *test = *state;
    write_string("a", "old");
    for (int commit = 0; commit <= 1; commit++) {
        output_file file;
        assert_ok(test, output_open(test->context, "a", &file) && output_write(&file, "new..", 5) &&
                            output_write_at(&file, 1, "o", 1) && output_resize(&file, 3) &&
                            output_write(&file, "!", 1));
        assert_holds(test, "a", "old");
        assert_ok(test, !commit || output_commit(&file));
        output_close(&file);
        assert_holds(test, "a", commit ? "now!" : "old");
        assert_false(file_exists(".a.snug-partial"));
    }
}

static void a_cancelled_run_commits_nothing(void **state) {
    fixture *test = *state;
    snug_cancel(test->context);
    assert_fails(test, output_save(test->context, "a", "x", 1), "interrupted");
    assert_false(file_exists("a") || file_exists(".a.snug-partial"));
}

static void only_a_resumed_file_keeps_what_was_left(void **state) {
    fixture *test = *state;
    output_file file;
    for (uint64_t run = 0; run < 2; run++) {
        assert_ok(test, output_resume(test->context, "a", &file));
        assert_int_equal(file.size, 2 * run);
        assert_ok(test, output_write(&file, "ab", 2));
        output_close(&file);
    }
    assert_holds(test, ".a.snug-partial", "abab");
    assert_ok(test, output_save(test->context, "a", "c", 1));
    assert_holds(test, "a", "c");
}

static void a_second_writer_is_refused_and_harms_nothing(void **state) {
    fixture *test = *state;
    output_file first;
    assert_ok(test, output_open(test->context, "a", &first) && output_write(&first, "first", 5));
    assert_fails(test, output_save(test->context, "a", "second", 6), "another run is writing a");
    assert_ok(test, output_commit(&first));
    output_close(&first);
    assert_holds(test, "a", "first");
}

static void a_link_in_place_of_the_partial_file_is_not_followed(void **state) {
    fixture *test = *state;
    run_ok(test, "printf kept > other; ln -s other .a.snug-partial");
    assert_fails(test, output_save(test->context, "a", "x", 1), "cannot write a");
    assert_holds(test, "other", "kept");
}

static void the_longest_names_can_be_written(void **state) {
    fixture *test = *state;
    char name[256] = "";
    memset(name, 'n', sizeof name - 1);
    assert_ok(test, output_save(test->context, name, "x", 1));
    assert_holds(test, name, "x");
}

static void checks_come_before_the_work(void **state) {
    fixture *test = *state;
    run_ok(test, "touch input other; ln input hard; ln -s input soft; mkdir folder; mkfifo pipe");
    snug_strings inputs = {(const char *[]){NULL, "absent", "input"}, 3};
    assert_fails(test, output_check(test->context, "other", inputs, 0), "--force");
    test->context->settings.force = true;
    assert_ok(test,
              output_check(test->context, "other", inputs, 1) && output_check(test->context, "folder/new", inputs, 1));
    static const char *const cases[][2] = {
        {"input", "also an input"},         {"folder/../input", "also an input"}, {"hard", "also an input"},
        {"soft", "also an input"},          {"folder", "not an ordinary file"},   {"pipe", "not an ordinary file"},
        {"none/a", "cannot write in none"}, {"other/a", "cannot write"},          {"", "cannot write"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(test, output_check(test->context, cases[i][0], inputs, 0), cases[i][1]);
    assert_fails(test, output_check(test->context, "new", inputs, UINT64_MAX), "not enough disk space");
}

static void a_name_taken_during_the_work_is_not_replaced(void **state) {
    fixture *test = *state;
    assert_ok(test, output_check(test->context, "a", (snug_strings){0}, 0));
    write_string("a", "theirs");
    assert_fails(test, output_save(test->context, "a", "ours", 4), "--force");
    assert_holds(test, "a", "theirs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_file_appears_whole_or_not_at_all),
        TEST(a_cancelled_run_commits_nothing),
        TEST(only_a_resumed_file_keeps_what_was_left),
        TEST(a_second_writer_is_refused_and_harms_nothing),
        TEST(a_link_in_place_of_the_partial_file_is_not_followed),
        TEST(the_longest_names_can_be_written),
        TEST(checks_come_before_the_work),
        TEST(a_name_taken_during_the_work_is_not_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
