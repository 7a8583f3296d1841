#include "base/file.h"
#include "base/hash.h"
#include "support/support.h"

#include <stdlib.h>
#include <unistd.h>

static void text_reads_the_same_however_it_was_saved(void **state) {
    fixture *test = *state;
    static const char *const cases[][2] = {{"", ""},
                                           {"\xef\xbb\xbf", ""},
                                           {"\xef\xbb\xbfé\r\n🙂\r\n", "é\n🙂\n"},
                                           {"a\rb\r", "a\nb\n"},
                                           {"a\rb\n", "a\rb\n"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_string("a", cases[i][0]);
        assert_string_equal(file_read_text(&test->memory, "a", 100, NULL), cases[i][1]);
    }
}

/* Every place of a character and a CRLF around the end of the reader's first chunk. */
static void long_and_gzipped_texts_read_whole(void **state) {
    fixture *test = *state;
    for (int start = (1 << 18) - 12; start <= 1 << 18; start++) {
        write_string("a", pool_format(&test->memory, "\n%*s🙂\r\né", start, ""));
        const char *read = file_read_text(&test->memory, "a", 1 << 20, NULL);
        assert_ok(test, read);
        assert_string_equal(read + 1 + start, "🙂\né");
    }
    run_ok(test, "seq 99999 > a; { seq 7 | gzip; seq 8 99999 | gzip; } > a.gz; head -c -9 a.gz > cut.gz");
    assert_string_equal(file_read_text(&test->memory, "a.gz", 1 << 20, NULL),
                        file_read_text(&test->memory, "a", 1 << 20, NULL));
    assert_fails(test, file_read_text(&test->memory, "a.gz", 1 << 19, NULL), "larger than the limit");
    assert_fails(test, file_read_text(&test->memory, "cut.gz", 1 << 20, NULL), "cut short");
}

static void other_encodings_are_refused_by_line(void **state) {
    fixture *test = *state;
    static const char *const cases[] = {"a\n\xe9t", "a\n\xc3", "a\n\xc0\xaf", "a\n\xed\xa0\x80", "a\n\xf4\x90\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_string("a", cases[i]);
        assert_fails(test, file_read_text(&test->memory, "a", 100, NULL), "a is not UTF-8 text (line 2)");
    }
    write_bytes("a", "a\0b\0", 4);
    assert_fails(test, file_read_text(&test->memory, "a", 100, NULL), "not UTF-8");
    assert_fails(test, file_read_text(&test->memory, ".", 1 << 20, NULL), "Is a directory");
}

static void the_limit_holds_for_files_and_pipes(void **state) {
    fixture *test = *state;
    size_t length = 0;
    write_string("a", "12345");
    assert_ok(test, file_read_text(&test->memory, "a", 5, &length));
    assert_int_equal(length, 5);
    assert_fails(test, file_read_text(&test->memory, "a", 4, NULL), "larger than the limit");
    for (uint64_t limit = 4; limit <= 5; limit++) {
        int ends[2] = {0};
        assert_true(pipe(ends) == 0 && write(ends[1], "12345", 5) == 5 && close(ends[1]) == 0);
        const char *piped =
            file_read_text(&test->memory, pool_format(&test->memory, "/dev/fd/%d", ends[0]), limit, NULL);
        assert_string_equal(piped ? piped : "refused", limit == 5 ? "12345" : "refused");
        close(ends[0]);
    }
}

static void only_ordinary_files_are_mapped(void **state) {
    fixture *test = *state;
    run_ok(test, "printf abc > a; touch empty; mkfifo pipe");
    mapped_file file;
    assert_ok(test, file_map(test->context, "a", &file));
    file_release_pages(file.bytes + 1, 2);
    assert_memory_equal(file.bytes, "abc", 3);
    file_unmap(&file);
    assert_ok(test, file_map(test->context, "empty", &file));
    assert_null(file.bytes);
    assert_fails(test, file_map(test->context, "pipe", &file), "not an ordinary file");
    assert_fails(test, file_map(test->context, "none", &file), "cannot read none");
}

static void hashes_are_those_of_sha256sum(void **state) {
    fixture *test = *state;
    static const int sizes[] = {0, 3, (16 << 20) + 5};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const char *wanted = run_ok(test, "yes abcdef | head -c %d > a; sha256sum a | head -c 64", sizes[i]).out;
        digest hash;
        uint64_t size = 0;
        assert_ok(test, hash_file(test->context, "a", &hash, &size));
        assert_string_equal(hash.hex, wanted);
        assert_int_equal(size, sizes[i]);
    }
}

static void paths_split_at_the_last_slash(void **state) {
    fixture *test = *state;
    static const char *const cases[][3] = {{"a/b/c", "a/b", "c"}, {"c", ".", "c"}, {"/c", "/", "c"}, {"a/", "a", ""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(file_parent(&test->memory, cases[i][0]), cases[i][1]);
        assert_string_equal(file_base_name(cases[i][0]), cases[i][2]);
    }
}

static void folders_are_made_and_removed_without_following_links(void **state) {
    fixture *test = *state;
    assert_ok(test, folder_create(test->context, "a//b/c/") && folder_create(test->context, "a/b"));
    run_ok(test, "mkdir kept; touch kept/file a/b/c/file; ln -s ../kept a/link");
    assert_fails(test, folder_create(test->context, "kept/file/d"), "cannot create the folder kept/file");
    folder_remove("a");
    assert_true(!file_exists("a") && file_exists("kept/file"));
}

static void the_cache_follows_the_environment(void **state) {
    fixture *test = *state;
    setenv("HOME", "home", 1);
    setenv("XDG_CACHE_HOME", "cache", 1);
    assert_string_equal(folder_in_cache(&test->memory, "x"), "cache/snug/x");
    setenv("XDG_CACHE_HOME", "", 1);
    assert_string_equal(folder_in_cache(&test->memory, "x"), "home/.cache/snug/x");
    assert_true(file_is_folder("home/.cache/snug/x"));
    unsetenv("HOME");
    assert_fails(test, folder_in_cache(&test->memory, "x"), "set HOME");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(text_reads_the_same_however_it_was_saved),
        TEST(long_and_gzipped_texts_read_whole),
        TEST(other_encodings_are_refused_by_line),
        TEST(the_limit_holds_for_files_and_pipes),
        TEST(only_ordinary_files_are_mapped),
        TEST(hashes_are_those_of_sha256sum),
        TEST(paths_split_at_the_last_slash),
        TEST(folders_are_made_and_removed_without_following_links),
        TEST(the_cache_follows_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
