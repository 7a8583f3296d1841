/* Recipes against stock llama-quantize: `check` predicts its file, and `show` exports what makes it again. */
#include "base/random.h"
#include "base/result.h"
#include "format/model_writer.h"
#include "format/protected_tensor.h"
#include "support/tiny_model.h"

#include <string.h>

static void open_model(fixture *test, const char *path, model_file *model) {
    assert_ok(test, model_open(test->context, path, MODEL_HEADER_ONLY, model));
}

static void assert_predicted(fixture *test, const char *path, const json_t *checked) {
    model_file made;
    open_model(test, path, &made);
    const json_t *tensors = result_get(checked, "tensors");
    assert_int_equal(json_array_size(tensors), made.tensor_count);
    for (size_t i = 0; i < made.tensor_count; i++) {
        const json_t *tensor = json_array_get(tensors, i);
        assert_string_equal(model_find_tensor(&made, snug_result_string(tensor, "name"))->type.name,
                            snug_result_string(tensor, "type"));
    }
    assert_near(snug_result_number(checked, "bytes"), (double)made.parts[0].size, 0);
    model_close(&made);
}

/* The header of SOURCE.gguf with each matrix in one of `types` that fits it. */
static void write_mixture(fixture *test, const char *path, const int *types, size_t type_count, uint64_t seed) {
    model_file source;
    open_model(test, "SOURCE.gguf", &source);
    model_writer writer = {.memory = {.context = test->context}};
    model_copy_keys(&writer, &source);
    for (const model_tensor *tensor = source.tensors; tensor < source.tensors + source.tensor_count; tensor++) {
        tensor_type type = tensor_type_of(types[random_below(&seed, type_count)]);
        bool keep = tensor_protection(tensor) || !tensor_type_fits(&type, tensor->shape);
        model_add_tensor(&writer, tensor->name, keep ? tensor->type.id : type.id, tensor->dimensions, tensor->shape);
    }
    output_file file = {0};
    assert_ok(test,
              output_open(test->context, path, &file) && model_write_header(&writer, &file) && output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    model_close(&source);
}

static void stock_reproduces_an_export_on_every_architecture(void **state) {
    static const int types[] = {GGML_TYPE_Q4_0, GGML_TYPE_Q5_1,  GGML_TYPE_Q8_0, GGML_TYPE_Q3_K,
                                GGML_TYPE_Q6_K, GGML_TYPE_MXFP4, GGML_TYPE_F16,  GGML_TYPE_BF16};
    fixture *test = *state;
    for (int i = 0; TINY_ARCHITECTURES[i]; i++) {
        tiny_model_write(
            test, "SOURCE.gguf",
            (tiny_model_options){.architecture = TINY_ARCHITECTURES[i], .layers = i ? 2 : 12, .untied = i % 2});
        write_mixture(test, "theirs.gguf", types, COUNT_OF(types), i);
        outcome shown = run_ok(test, "snug recipe show theirs.gguf > recipe.txt");
        assert_null(strstr(shown.err, "warning"));
        run_ok(test, "%s", shown.err);
        json_t *checked = printed_json(test, run_ok(test, "snug recipe check recipe.txt SOURCE.gguf --strict --json"));
        assert_predicted(test, "OUTPUT.gguf", checked);
        assert_predicted(test, "OUTPUT.gguf",
                         printed_json(test, run_ok(test, "snug recipe check recipe.txt theirs.gguf --json")));
        assert_contains(run_ok(test, "snug recipe diff theirs.gguf OUTPUT.gguf").out, "0 of ");
    }
}

static void a_preset_comes_back_to_the_bit(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "SOURCE.gguf", (tiny_model_options){.layers = 4, .untied = true});
    run_ok(test, "llama-quantize SOURCE.gguf preset.gguf Q4_K_M");
    run_ok(test, "%s", run_ok(test, "snug recipe show preset.gguf -o 'my recipe.txt'").err);
    run_ok(test, "cmp preset.gguf OUTPUT.gguf");
    assert_refused(run(test, "snug recipe show preset.gguf -o 'my recipe.txt'"), "--force");
}

static void predicts_what_stock_does_with_a_careless_recipe(void **state) {
    fixture *test = *state;
    write_string(
        "r.txt",
        "output\\.weight=q4_k\nATTN_Q=Q5_K\nattn_k=q2_k\nattn_v=iq4_xs\nnorm=q8_0\nffn_gate=q6_k\nffn_up=tq2_0\n");
    tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = "granitemoe", .width = 96, .untied = true});
    run_ok(test, "llama-quantize --tensor-type-file r.txt m.gguf out.gguf Q8_0");
    outcome checked = run(test, "snug recipe check r.txt m.gguf --json");
    assert_int_equal(checked.status, SNUG_FAIL);
    assert_predicted(test, "out.gguf", printed_json(test, checked));
}

static void an_export_of_many_layers_has_no_findings(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "SOURCE.gguf", (tiny_model_options){.layers = 120, .header_only = true});
    write_mixture(test, "deep.gguf", (int[]){GGML_TYPE_Q4_K, GGML_TYPE_Q6_K}, 2, 1);
    run_ok(test, "snug recipe show deep.gguf -o recipe.txt && snug recipe check recipe.txt SOURCE.gguf --strict");
}

static void recovers_a_recipe_with_ik_types(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "SOURCE.gguf", (tiny_model_options){.layers = 3, .header_only = true});
    write_mixture(test, "ik.gguf", (int[]){156, 141, 151, GGML_TYPE_Q4_K}, 4, 1);
    outcome shown = run_ok(test, "snug recipe show ik.gguf | tee recipe.txt");
    assert_contains(shown.err, "--custom-q \"$(cat recipe.txt)\"");
    assert_contains(shown.out, "$=q8_KV,");
    assert_int_equal(strcspn(shown.out, "\n") + 1, strlen(shown.out));
    assert_int_equal(json_array_size(result_get(
                         printed_json(test, run_ok(test, "snug recipe diff recipe.txt ik.gguf --json")), "changes")),
                     0);
    assert_contains(run_ok(test, "snug recipe show ik.gguf --format tensor-type").err, "llama.cpp lacks this type");
    assert_refused(run(test, "snug recipe show ik.gguf --format yaml"), "tensor-type");
}

static void says_what_stock_cannot_reproduce(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "SOURCE.gguf", (tiny_model_options){.header_only = true});
    write_mixture(test, "low.gguf", (int[]){GGML_TYPE_IQ2_XS}, 1, 0);
    json_t *result = printed_json(test, run_ok(test, "snug recipe show low.gguf --json"));
    assert_string_equal(snug_result_string(result, "caveats.0.tensors.0"), "token_embd.weight");
    assert_contains(snug_result_string(result, "command"), "--imatrix imatrix.gguf");
}

static void compares_files_and_recipes(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 3, .header_only = true});
    write_string("a.txt", "attn_q=q4_k\n");
    write_string("b.txt", "blk\\.[12]\\.attn_q=q6_k\nattn_q=q4_k\n");
    json_t *result = printed_json(test, run_ok(test, "snug recipe diff a.txt b.txt --model m.gguf --json"));
    assert_int_equal(json_array_size(result_get(result, "changes")), 2);
    assert_string_equal(snug_result_string(result, "changes.1.name"), "blk.2.attn_q.weight");
    assert_near(snug_result_number(result, "changes.1.bytes"), 256 * (210 - 144), 0);
    assert_contains(run_ok(test, "snug recipe diff a.txt b.txt").out,
                    "Q4_K       -> Q6_K       attn_q, attn_q_a, attn_q_b, attn_qkv 1-2\n");

    tiny_model_write(test, "untied.gguf", (tiny_model_options){.layers = 3, .untied = true, .header_only = true});
    assert_contains(run_ok(test, "snug recipe diff m.gguf untied.gguf").out, "absent     -> F32");
    tiny_model_write(test, "narrow.gguf", (tiny_model_options){.width = 64, .header_only = true});
    assert_refused(run(test, "snug recipe diff m.gguf narrow.gguf"), "different models");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(stock_reproduces_an_export_on_every_architecture),
                                       TEST(a_preset_comes_back_to_the_bit),
                                       TEST(predicts_what_stock_does_with_a_careless_recipe),
                                       TEST(an_export_of_many_layers_has_no_findings),
                                       TEST(recovers_a_recipe_with_ik_types),
                                       TEST(says_what_stock_cannot_reproduce),
                                       TEST(compares_files_and_recipes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
