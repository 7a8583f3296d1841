/* The GGUF reader and writer, against ggml's own and against damage. */
#include "base/random.h"
#include "format/model_writer.h"
#include "support/support.h"

#include <string.h>
#include <unistd.h>

static void save(fixture *test, model_writer *writer, const char *path) {
    output_file file;
    assert_ok(test, output_open(test->context, path, &file) && model_write_header(writer, &file));
    assert_int_equal(file.size, model_writer_header_bytes(writer));
    for (size_t i = 0; i < writer->tensor_count; i++) {
        void *bytes =
            memset(pool_alloc(&test->memory, writer->tensors[i].bytes, 1), (int)i + 1, writer->tensors[i].bytes);
        assert_ok(test, output_write(&file, bytes, writer->tensors[i].bytes) && model_write_padding(&file));
    }
    assert_int_equal(file.size, model_writer_file_bytes(writer));
    assert_ok(test, output_commit(&file));
    output_close(&file);
    model_writer_free(writer);
}

/* Every byte of tensor i is i + 1. The last tensor needs no padding. */
static void write_sample(fixture *test, const char *path) {
    model_writer writer = {.memory = {.context = test->context}};
    model_set_string(&writer, "name", "replaced");
    model_set_u32(&writer, "count", 4000000000U);
    model_set_f32(&writer, "ratio", 0.5F);
    model_set_bool(&writer, "flags", true);
    model_set_u32(&writer, "gone.soon", 1);
    model_set_array(&writer, "small", GGUF_TYPE_INT16, (int16_t[]){-3, 7}, 2, sizeof(int16_t));
    model_set_strings(&writer, "words", (snug_strings){(const char *[]){"", "zwölf"}, 2});
    model_set_strings(&writer, "empty", (snug_strings){0});
    model_set_string(&writer, "name", "tiny");
    model_remove_keys(&writer, "gone.");
    model_add_tensor(&writer, "t1", GGML_TYPE_F32, 1, (int64_t[]){3});
    model_add_tensor(&writer, "t2", GGML_TYPE_F32, 3, (int64_t[]){32, 2, 3});
    model_add_tensor(&writer, "t0", GGML_TYPE_BF16, 2, (int64_t[]){8, 2});
    model_retype_tensor(&writer, 1, GGML_TYPE_Q4_0);
    save(test, &writer, path);
}

static void ggml_reads_what_snug_writes(void **state) {
    write_sample(*state, "a.gguf");
    struct ggml_context *tensors = NULL;
    struct gguf_context *file = gguf_init_from_file("a.gguf", (struct gguf_init_params){.ctx = &tensors});
    assert_non_null(file);
    assert_int_equal(gguf_get_n_kv(file), 7);
    assert_string_equal(gguf_get_val_str(file, 0), "tiny");
    assert_int_equal(gguf_get_val_u32(file, 1), 4000000000U);
    assert_near(gguf_get_val_f32(file, 2), 0.5, 0);
    assert_true(gguf_get_val_bool(file, 3));
    assert_memory_equal(gguf_get_arr_data(file, 4), ((int16_t[]){-3, 7}), 4);
    assert_string_equal(gguf_get_arr_str(file, 5, 1), "zwölf");
    const struct ggml_tensor *stack = ggml_get_tensor(tensors, "t2");
    assert_int_equal(stack->type, GGML_TYPE_Q4_0);
    assert_memory_equal(stack->ne, ((int64_t[]){32, 2, 3, 1}), sizeof stack->ne);
    assert_memory_equal(stack->data, memset((char[108]){0}, 2, 108), 108);
    assert_true(gguf_write_to_file(file, "b.gguf", true));
    run_ok(*state, "cmp -n $(stat -c %%s b.gguf) a.gguf b.gguf");
    gguf_free(file);
    ggml_free(tensors);
}

static void snug_reads_every_type_of_value_that_ggml_writes(void **state) {
    fixture *test = *state;
    struct gguf_context *file = gguf_init_empty();
    gguf_set_val_i8(file, "a", -1);
    gguf_set_val_i16(file, "b", -2);
    gguf_set_val_i32(file, "c", -3);
    gguf_set_val_i64(file, "d", -4);
    gguf_set_val_u8(file, "e", 255);
    gguf_set_val_u16(file, "f", 65535);
    gguf_set_val_u64(file, "g", UINT64_C(1) << 40);
    gguf_set_val_f64(file, "h", 1e300);
    gguf_set_arr_data(file, "list", GGUF_TYPE_FLOAT32, (float[]){1, 2.5F}, 2);
    gguf_set_val_str(file, "text", "word");
    assert_true(gguf_write_to_file(file, "a.gguf", false));
    gguf_free(file);
    model_file model;
    assert_ok(test, model_open(test->context, "a.gguf", MODEL_WITH_DATA, &model));
    const double wanted[] = {-1, -2, -3, -4, 255, 65535, 0x1p40, 1e300};
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        assert_near(model_entry_number(&model.entries[i], 0, 0), wanted[i], 0);
    assert_near(model_entry_number(model_find_entry(&model, "list"), 1, 0), 2.5, 0);
    assert_near(model_entry_number(model_find_entry(&model, "list"), 2, 9), 9, 0);
    assert_int_equal(model_integer(&model, "h", 9), 9);
    assert_int_equal(model_integer(&model, "text", 9), 9);
    assert_string_equal(model_string(&model, "text", &test->memory), "word");
    assert_null(model_string(&model, "a", &test->memory));
    assert_null(model_find_tensor(&model, "none"));
    model_close(&model);
}

static void assert_unreadable(fixture *test, const char *path, model_extent extent, const char *cause) {
    model_file model;
    assert_fails(test, model_open(test->context, path, extent, &model), cause);
    model_close(&model);
}

static void parts_from_llama_gguf_split_read_as_one_model(void **state) {
    fixture *test = *state;
    write_sample(test, "a.gguf");
    run_ok(test, "llama-gguf-split --split-max-tensors 2 a.gguf two && llama-gguf-split --split-max-tensors 2 "
                 "--no-tensor-first-split a.gguf three");
    static const char *const paths[] = {"two-00001-of-00002.gguf", "two-00002-of-00002.gguf",
                                        "three-00003-of-00003.gguf"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        model_file model;
        assert_ok(test, model_open(test->context, paths[i], MODEL_WITH_DATA, &model));
        assert_int_equal(model_parameters(&model), 3 + 192 + 16);
        assert_int_equal(model_find_tensor(&model, "t0")->data[31], 3);
        assert_int_equal(model_find_tensor(&model, "t2")->data[0], 2);
        model_writer writer = {.memory = {.context = test->context}};
        model_copy_keys(&writer, &model);
        assert_int_equal(writer.entry_count, model.entry_count - 3);
        model_writer_free(&writer);
        model_close(&model);
    }
    run_ok(test, "mv two-00002-of-00002.gguf renamed.gguf");
    assert_unreadable(test, paths[0], MODEL_WITH_DATA, "cannot read two-00002-of-00002.gguf");
    assert_unreadable(test, "renamed.gguf", MODEL_WITH_DATA, "is part 2 of 2");
    assert_unreadable(test, "a-00001-of-99999.gguf", MODEL_WITH_DATA, "1 to 9999 parts");
}

static uint8_t *read_sample(fixture *test, size_t *size, size_t *header_size) {
    write_sample(test, "a.gguf");
    model_file model;
    assert_ok(test, model_open(test->context, "a.gguf", MODEL_WITH_DATA, &model));
    *size = model.bytes;
    *header_size = model.header_bytes;
    uint8_t *bytes = pool_copy(&test->memory, model.parts[0].bytes, model.parts[0].size);
    model_close(&model);
    return bytes;
}

static void a_file_cut_at_any_byte_is_refused(void **state) {
    fixture *test = *state;
    size_t size = 0, header_size = 0;
    read_sample(test, &size, &header_size);
    while (size-- > 0) {
        assert_int_equal(truncate("a.gguf", (off_t)size), 0);
        assert_unreadable(test, "a.gguf", MODEL_WITH_DATA, size >= header_size ? "truncated in tensor" : "a.gguf: ");
        model_file model;
        bool has_header = model_open(test->context, "a.gguf", MODEL_HEADER_ONLY, &model);
        /* Within the header's padding either answer is right. */
        assert_true(size >= header_size ? has_header : size + 32 > header_size || !has_header);
        model_close(&model);
        context_begin(test->context);
    }
}

static void damage_and_sizes_past_the_limits_are_named(void **state) {
    fixture *test = *state;
    /* The value goes `offset` bytes after the start of `after`. */
    static const struct {
        const char *after;
        size_t offset, size;
        uint64_t value;
        const char *cause;
    } cases[] = {
        {"GGUF", 0, 1, 'g', "not a GGUF"},
        {"GGUF", 4, 4, 3 << 24, "little-endian"},
        {"GGUF", 8, 8, MODEL_MAX_TENSORS + 1, "past the limit"},
        {"GGUF", 16, 8, MODEL_MAX_ENTRIES + 1, "past the limit"},
        {"GGUF", 24, 8, UINT64_MAX, "cut short"},
        {"name", 0, 1, 0, "a name in the header"},
        {"count", 5, 4, 99, "unknown type 99"},
        {"count", 0, 5, 0x6f69746172, "ratio appears twice"},
        {"small", 9, 4, GGUF_TYPE_ARRAY, "unknown type"},
        {"small", 13, 8, UINT64_C(1) << 63, "cut short"},
        {"words", 13, 8, UINT64_MAX, "cut short"},
        {"t2", 2, 4, 5, "has 5 dimensions"},
        {"t2", 6, 8, 31, "not whole blocks"},
        {"t2", 6, 8, 0, "is empty"},
        {"t2", 14, 8, UINT64_C(1) << 59, "over 2^40"},
        {"t2", 30, 4, 9999, "unknown type 9999"},
        {"t2", 34, 8, 64, "does not start where"},
        {"t2", 1, 1, '1', "t1 appears twice"},
    };
    size_t size = 0, header_size = 0;
    const uint8_t *sound = read_sample(test, &size, &header_size);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint8_t *bytes = pool_copy(&test->memory, sound, size);
        uint8_t *place = memmem(bytes, size, cases[i].after, strlen(cases[i].after));
        memcpy(place + cases[i].offset, &cases[i].value, cases[i].size);
        write_bytes("a.gguf", bytes, size);
        assert_unreadable(test, "a.gguf", MODEL_HEADER_ONLY, cases[i].cause);
    }
    model_writer writer = {.memory = {.context = test->context}};
    model_set_u32(&writer, GGUF_KEY_GENERAL_ALIGNMENT, 0);
    save(test, &writer, "a.gguf");
    assert_unreadable(test, "a.gguf", MODEL_HEADER_ONLY, "general.alignment");
}

static void random_damage_never_points_outside_the_file(void **state) {
    fixture *test = *state;
    size_t size = 0, header_size = 0;
    const uint8_t *sound = read_sample(test, &size, &header_size);
    uint8_t *bytes = pool_alloc(&test->memory, size, 1);
    int opened = 0;
    for (uint64_t round = 0, random = 1; round < 1000; round++) {
        memcpy(bytes, sound, size);
        bytes[random_below(&random, header_size)] = (uint8_t)(random_next(&random) >> random_below(&random, 64));
        unlink("a.gguf");
        write_bytes("a.gguf", bytes, size);
        model_file model;
        bool ok = model_open(test->context, "a.gguf", MODEL_WITH_DATA, &model);
        for (size_t i = 0; ok && i < model.tensor_count; i++)
            assert_true(model.tensors[i].data + model.tensors[i].bytes <= model.parts[0].bytes + size);
        assert_true(ok || *snug_error(test->context));
        opened += ok;
        model_close(&model);
        context_begin(test->context);
    }
    assert_true(opened > 100 && opened < 900);
}

static void rows_are_decoded_and_a_nan_names_its_tensor(void **state) {
    fixture *test = *state;
    float stored[600], values[600];
    for (int i = 0; i < 600; i++)
        stored[i] = (float)i;
    stored[1] = NAN;
    model_tensor tensor = {"sick", tensor_type_of(GGML_TYPE_F32), 2, {2, 300, 1, 1}, sizeof stored, (uint8_t *)stored};
    assert_ok(test, model_read_rows(test->context, &tensor, 1, 299, values));
    assert_memory_equal(values, stored + 2, 598 * sizeof(float));
    assert_fails(test, model_read_rows(test->context, &tensor, 0, 300, values), "tensor sick holds a NaN");
    tensor.type = tensor_type_of(GGML_TYPE_I32);
    assert_fails(test, model_read_rows(test->context, &tensor, 1, 1, values), "holds no weights");
}

static void names_give_layer_and_kind(void **state) {
    (void)state;
    static const struct {
        const char *name, *kind;
        int layer;
    } cases[] = {{"blk.12.attn_q.weight", "attn_q", 12},
                 {"blk.0.attn_q.bias", "attn_q.bias", 0},
                 {"output.weight", "output", -1},
                 {"blk.99999999999.x", "blk.99999999999.x", -1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tensor_role role = model_tensor_role(cases[i].name);
        assert_int_equal(role.layer, cases[i].layer);
        assert_string_equal(role.kind, cases[i].kind);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(ggml_reads_what_snug_writes),
        TEST(snug_reads_every_type_of_value_that_ggml_writes),
        TEST(parts_from_llama_gguf_split_read_as_one_model),
        TEST(a_file_cut_at_any_byte_is_refused),
        TEST(damage_and_sizes_past_the_limits_are_named),
        TEST(random_damage_never_points_outside_the_file),
        TEST(rows_are_decoded_and_a_nan_names_its_tensor),
        TEST(names_give_layer_and_kind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
