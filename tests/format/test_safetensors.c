#include "base/text.h"
#include "format/safetensors.h"
#include "support/tiny_checkpoint.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define TENSOR(name, type, shape, offsets)                                                                             \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static void write_sample(void) {
    static const char data[] = "\x00\x3c\x00\xfc"
                               "\xc0\x3f"
                               "\x00\x00\x20\xc1"
                               "\0\0\0\0\0\0\xd0\x3f"
                               "\xfe\xff\x02\x00"
                               "\xfe"
                               "\x01"
                               "\xff\xff\xff\xff\xff\xff\xff\xff";
    static const char *const entries[] = {
        TENSOR("f16", "F16", "[1,2]", "[0,4]"),    TENSOR("bf16", "BF16", "[]", "[4,6]"),
        TENSOR("f32", "F32", "[1]", "[6,10]"),     TENSOR("f64", "F64", "[1]", "[10,18]"),
        TENSOR("i16", "I16", "[2]", "[18,22]"),    TENSOR("u8", "U8", "[1]", "[22,23]"),
        TENSOR("f8", "F8_E4M3", "[1]", "[23,24]"), TENSOR("u64", "U64", "[1]", "[24,32]"),
        TENSOR("none", "F32", "[0,5]", "[4,4]"),
    };
    text header = {0};
    text_printf(&header, "{\"__metadata__\":{\"format\":\"pt\"}");
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        text_printf(&header, ",%s", entries[i]);
    text_printf(&header, "}  ");
    write_safetensors("a", header.bytes, data, sizeof data - 1);
    text_free(&header);
}

static void every_kind_of_tensor_is_read(void **state) {
    fixture *test = *state;
    snug_context *context = test->context;
    write_sample();
    safetensors_file file;
    assert_true(safetensors_has_magic("a"));
    assert_ok(test, safetensors_open(context, "a", &file));
    assert_int_equal(file.tensor_count, 9);
    assert_string_equal(safetensors_metadata(&file, "format"), "pt");
    assert_null(safetensors_find(&file, "__metadata__"));
    assert_int_equal(safetensors_find(&file, "f16")->shape[1], 2);
    float reals[5];
    assert_ok(test, safetensors_read_floats(context, safetensors_find(&file, "f16"), 0, 2, reals) &&
                        safetensors_read_floats(context, safetensors_find(&file, "bf16"), 0, 1, reals + 2) &&
                        safetensors_read_floats(context, safetensors_find(&file, "f32"), 0, 1, reals + 3) &&
                        safetensors_read_floats(context, safetensors_find(&file, "f64"), 0, 1, reals + 4));
    assert_memory_equal(reals, ((float[]){1, -INFINITY, 1.5F, -10, 0.25F}), sizeof reals);
    float meanings[256];
    safetensors_byte_values(SAFETENSORS_F8_E4M3, meanings);
    assert_true(meanings[1] == 0x1p-9F && meanings[0x38] == 1 && meanings[0xfe] == -448 && isnan(meanings[0x7f]));
    assert_ok(test, safetensors_read_floats(context, safetensors_find(&file, "f8"), 0, 1, reals));
    assert_memory_equal(reals, &meanings[*safetensors_find(&file, "f8")->data], sizeof *reals);
    safetensors_byte_values(SAFETENSORS_F8_E8M0, meanings);
    assert_true(meanings[0] == 0x1p-127F && meanings[128] == 2 && isnan(meanings[255]));
    assert_fails(test, safetensors_read_floats(context, safetensors_find(&file, "f16"), 1, 2, reals),
                 "only 2 elements");
    assert_fails(test, safetensors_read_floats(context, safetensors_find(&file, "i16"), 0, 1, reals), "is I16");
    safetensors_close(&file);
}

static void assert_unreadable(fixture *test, const char *cause) {
    safetensors_file file;
    assert_fails(test, safetensors_open(test->context, "a", &file), cause);
    safetensors_close(&file);
}

static void a_file_cut_at_any_byte_is_refused(void **state) {
    fixture *test = *state;
    write_sample();
    mapped_file whole;
    assert_ok(test, file_map(test->context, "a", &whole));
    off_t size = (off_t)whole.size;
    file_unmap(&whole);
    while (size-- > 0) {
        assert_int_equal(truncate("a", size), 0);
        assert_unreadable(test, size > 8 ? "truncated" : "not a safetensors file");
    }
}

static void damaged_headers_are_refused(void **state) {
    static const char *const cases[][2] = {
        {"{\"a\":", "damaged JSON"},
        {"{\"a\":3}", "lacks a valid"},
        {"{" TENSOR("a", "U8", "[-1]", "[0,1]") "}", "lacks a valid"},
        {"{" TENSOR("a", "U8", "[1]", "[2,1]") "}", "lacks a valid"},
        {"{" TENSOR("a", "U8", "[1,1,1,1,1,1,1,1,1]", "[0,1]") "}", "lacks a valid"},
        {"{" TENSOR("a", "U8", "[4294967296,4294967296]", "[0,0]") "}", "lacks a valid"},
        {"{" TENSOR("a", "F32", "[4611686018427387904]", "[0,0]") "}", "does not match"},
        {"{" TENSOR("a", "U8", "[2]", "[0,2]") "," TENSOR("b", "U8", "[2]", "[1,3]") "}", "a and b overlap"},
        {"{" TENSOR("a", "U8", "[1]", "[0,1]") "," TENSOR("a", "U8", "[1]", "[1,2]") "}", "duplicate"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_safetensors("a", cases[i][0], "1234", 4);
        assert_unreadable(*state, cases[i][1]);
    }
    write_bytes("a", "\0\0\0\x7f\0\0\0\0{", 9);
    assert_unreadable(*state, "past the limit of 32 MiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_kind_of_tensor_is_read),
        TEST(a_file_cut_at_any_byte_is_refused),
        TEST(damaged_headers_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
