/* Names, and which of a repository's files each one means. */
#include "hub/choice.h"
#include "support/support.h"

#include <stdlib.h>
#include <string.h>

/* From words that read SIZE:PATH. */
static hub_files files_of(fixture *test, const char *words) {
    hub_files files = {0};
    for (char *rest = pool_format(&test->memory, "%s", words), *word; (word = strsep(&rest, " "));)
        assert_true(
            hub_files_add(&test->memory, &(hub_file){strchr(word, ':') + 1, strtoull(word, NULL, 10), NULL}, &files));
    return files;
}

static hub_name name_of(fixture *test, const char *ending) {
    hub_name name;
    assert_true(hub_name_parse(&test->memory, pool_format(&test->memory, "a/b%s", ending), &name));
    return name;
}

static const char RELEASE[] = "9:BF16/M-BF16-00001-of-00002.gguf 7:BF16/M-BF16-00002-of-00002.gguf 17:M-F16.gguf "
                              "4:M-Q4_K_M.gguf 5:M-UD-Q4_K_M.gguf 5:M-UD-Q4_K_XL.gguf 2:M-IQ2_K.gguf 1:imatrix.gguf "
                              "2:mmproj-BF16.gguf 4:mmproj-F32.gguf 1:mmproj-Q8_0.gguf 1:mtp-M-F32.gguf 1:README.md";

static void a_name_means_one_model(void **state) {
    fixture *test = *state;
    static const char *const cases[][3] = {
        {RELEASE, "", "BF16/M-BF16-00001-of-00002.gguf"},
        {RELEASE, ":f16", "M-F16.gguf"},
        {RELEASE, ":Q4_K_M@v1", "M-Q4_K_M.gguf"},
        {RELEASE, ":UD-Q4_K_M", "M-UD-Q4_K_M.gguf"},
        {RELEASE, ":Q4_K_XL", "M-UD-Q4_K_XL.gguf"},
        {RELEASE, "/BF16/M-BF16-00002-of-00002.gguf", "BF16/M-BF16-00001-of-00002.gguf"},
        {"4:m.q4_0.gguf 8:m.q8_0.gguf 6:M-Q6_K-imat.gguf", "", "m.q8_0.gguf"},
        {"4:X-FP16-Q4_0.gguf 8:X-FP16-Q8_0.gguf", "", "X-FP16-Q8_0.gguf"},
        {"4:model.gguf", "", "model.gguf"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hub_name name = name_of(test, cases[i][1]);
        hub_files parts;
        assert_ok(test, hub_choose_model(&test->memory, files_of(test, cases[i][0]), &name, &parts));
        assert_string_equal(parts.items->name, cases[i][2]);
        assert_int_equal(parts.count, strstr(cases[i][2], "-of-") ? 2 : 1);
    }
}

static void a_name_of_none_or_several_lists_them(void **state) {
    fixture *test = *state;
    static const char *const cases[][3] = {
        {RELEASE, ":Q2_K", "has: BF16, F16, Q4_K_M, UD-Q4_K_M, UD-Q4_K_XL, IQ2_K"},
        {RELEASE, "/M.gguf", "no such file; it has: BF16/M-BF16-00001-of-00002.gguf, M-F16.gguf"},
        {"4:A-Q4_0.gguf 4:B-Q4_0.gguf 8:B-Q8_0.gguf", ":Q4_0", ": A-Q4_0.gguf, B-Q4_0.gguf"},
        {"4:A-Q4_0.gguf 4:B-Q4_0.gguf 8:B-Q8_0.gguf", "", ": A-Q4_0.gguf, B-Q8_0.gguf"},
        {"4:A-Q4_0-00001-of-00002.gguf", "", "lacks A-Q4_0-00002-of-00002.gguf"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hub_name name = name_of(test, cases[i][1]);
        assert_fails(test, hub_choose_model(&test->memory, files_of(test, cases[i][0]), &name, &(hub_files){0}),
                     cases[i][2]);
    }
}

static void the_projector_is_the_nearest(void **state) {
    fixture *test = *state;
    static const char *const cases[][4] = {
        {RELEASE, "", "M-Q4_K_M.gguf", "mmproj-Q8_0.gguf"},
        {RELEASE, "", "", "mmproj-BF16.gguf"},
        {RELEASE, ":F32", "", "mmproj-F32.gguf"},
        {"1:a/mmproj-F16.gguf 1:b/mmproj-F32.gguf 1:mmproj-F16.gguf", "", "b/M-F16.gguf", "b/mmproj-F32.gguf"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hub_name name = name_of(test, cases[i][1]);
        hub_files parts;
        assert_ok(test, hub_choose_projector(&test->memory, files_of(test, cases[i][0]), &name, cases[i][2], &parts));
        assert_string_equal(parts.items->name, cases[i][3]);
    }
}

static void no_name_or_listing_leads_out_of_the_cache(void **state) {
    fixture *test = *state;
    static const char *const names[] = {"a/b/../c.gguf", "a/b//c.gguf", "a/..", "../b", "a/b@x/../..", "a/b:", "a/b/c"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_false(hub_name_parse(&test->memory, names[i], &(hub_name){0}));
    json_t *entries = json_pack("[{s:s}, {s:s}, {s:s}, {s:s}]", "path", "../a.gguf", "path", "/a.gguf", "path",
                                "a\n.gguf", "path", "a b/..c.gguf");
    hub_files files = {0};
    assert_ok(test, hub_files_add_entries(&test->memory, entries, &files));
    json_decref(entries);
    assert_int_equal(files.count, 1);
    assert_string_equal(files.items->name, "a b/..c.gguf");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_name_means_one_model),
        TEST(a_name_of_none_or_several_lists_them),
        TEST(the_projector_is_the_nearest),
        TEST(no_name_or_listing_leads_out_of_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
