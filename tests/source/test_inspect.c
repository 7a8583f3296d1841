#include "base/result.h"
#include "format/model_writer.h"
#include "support/support.h"

#include <string.h>

/* Two matrices of `type` and a norm. The data are zeros, or left out. */
static void write_model(fixture *test, const char *path, const char *type_name, bool with_data) {
    tensor_type type;
    assert_ok(test, tensor_type_parse(test->context, type_name, &type));
    model_writer writer = {.memory = {.context = test->context}};
    model_set_string(&writer, "general.architecture", "llama");
    model_set_string(&writer, "general.name", "red \x1b[31m name");
    model_set_u32(&writer, "llama.block_count", 2);
    model_add_tensor(&writer, "output_norm.weight", GGML_TYPE_F32, 1, (int64_t[]){256});
    model_add_tensor(&writer, "blk.0.ffn_up.weight", type.id, 2, (int64_t[]){256, 8});
    model_add_tensor(&writer, "blk.1.ffn_up.weight", GGML_TYPE_Q8_0, 2, (int64_t[]){256, 8});
    output_file file;
    assert_ok(test, output_open(test->context, path, &file) && model_write_header(&writer, &file) &&
                        (!with_data || output_resize(&file, model_writer_file_bytes(&writer))) && output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
}

static void bits_per_weight_count_the_scales(void **state) {
    fixture *test = *state;
    write_model(test, "a.gguf", "Q4_K", true);
    json_t *result = printed_json(test, run_ok(test, "snug inspect a.gguf --json --hash"));
    double file_bytes = snug_result_number(result, "inputs.0.bytes");
    const struct {
        const char *path;
        double value;
    } facts[] = {
        {"tensors.1.bytes", 1152},        {"tensors.1.bits_per_weight", 4.5},
        {"tensors.1.shape.1", 8},         {"tensors.2.layer", 1},
        {"kinds.0.bits_per_weight", 6.5}, {"kinds.0.types.Q4_K", 1},
        {"types.0.bits_per_weight", 8.5}, {"model.layers", 2},
        {"model.weights", 4352},          {"model.bits_per_weight", 8},
        {"model.bytes", file_bytes},      {"model.file_bits_per_weight", 8 * file_bytes / 4352},
    };
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        assert_near(snug_result_number(result, facts[i].path), facts[i].value, 1e-9);
    assert_true(json_is_true(result_get(result, "model.complete")));
    assert_contains(run_ok(test, "sha256sum a.gguf").out, snug_result_string(result, "inputs.0.sha256"));
    const char *shown = run_ok(test, "snug inspect a.gguf | tr -s ' '").out;
    assert_contains(shown, "blk.0.ffn_up.weight Q4_K 256 x 8 2048 1152 4.500\n");
    assert_contains(shown, "ffn_up 2 4096 3328 6.500 76.5% 1 Q8_0, 1 Q4_K\n");
    assert_contains(shown, "red \\x1b[31m name: llama, 2 layers\n");
}

static void a_header_alone_and_ik_types_are_read(void **state) {
    fixture *test = *state;
    write_model(test, "header.gguf", "IQ4_KS", false);
    const char *shown = run_ok(test, "snug inspect header.gguf | tr -s ' '").out;
    /* 136 bytes a block, and a float for each row. */
    assert_contains(shown, "IQ4_KS 256 x 8 2048 1120 4.375\n");
    assert_contains(shown, "The weights are missing");
    assert_contains(shown, "ik_llama.cpp's");
}

static void any_part_stands_for_the_whole(void **state) {
    fixture *test = *state;
    write_model(test, "a.gguf", "Q4_K", true);
    run_ok(test, "llama-gguf-split --split-max-tensors 1 a.gguf part");
    const char *shown = run_ok(test, "snug inspect part-00003-of-00003.gguf").out;
    assert_contains(shown, "in 3 parts, 4352 weights: 8.000 bits per weight");
    assert_null(strstr(shown, "missing"));
}

static void foreign_and_empty_files(void **state) {
    fixture *test = *state;
    write_string("notes.txt", "not a model\n");
    assert_refused(run(test, "snug inspect notes.txt"), "notes.txt: not a GGUF file");
    write_bytes("bare.gguf", (char[24]){"GGUF\3"}, 24);
    assert_contains(run_ok(test, "snug inspect bare.gguf").out, "unnamed: no architecture");
    assert_true(json_is_null(
        result_get(printed_json(test, run_ok(test, "snug inspect bare.gguf --json")), "model.bits_per_weight")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(bits_per_weight_count_the_scales),
        TEST(a_header_alone_and_ik_types_are_read),
        TEST(any_part_stands_for_the_whole),
        TEST(foreign_and_empty_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
