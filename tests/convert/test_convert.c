/* Conversion against transformers, whose results make_expected.py has stored. */
#include "base/result.h"
#include "source/source.h"
#include "support/tiny_checkpoint.h"

#include <string.h>

static bool import(fixture *test, const char *source, const char *output) {
    test->context->settings.force = true;
    snug_result *result = snug_import(test->context, &(snug_import_options){source, output});
    snug_result_free(result);
    return result;
}

static void every_family_gives_the_logits_of_transformers(void **state) {
    fixture *test = *state;
    json_t *expected = expected_json(test, "logits.json"), *cases = json_object_get(expected, "cases");
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *chosen = json_array_get(cases, i);
        const char *name = snug_result_string(chosen, "name"), *dtype = snug_result_string(chosen, "dtype");
        tiny_checkpoint_write(test, chosen, name, 1 + (int)i % 3);
        assert_ok(test, import(test, name, "out.gguf"));
        double distance = logit_distance(test, "out.gguf", expected, json_object_get(chosen, "logits"));
        print_message("%-32s %.2g\n", name, distance);
        /* With 16-bit weights llama.cpp rounds the activations to that type too. */
        assert_near(distance, 0, strcmp(dtype, "F32") == 0 ? 2e-4 : strcmp(dtype, "F16") == 0 ? 0.02 : 0.15);
    }
}

static void every_pre_tokenizer_gives_the_tokens_of_transformers(void **state) {
    fixture *test = *state;
    json_t *expected = expected_json(test, "tokens.json"), *cases = json_object_get(expected, "cases");
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *chosen = json_array_get(cases, i);
        json_t *tokenizer = expected_json(test, "tokenizer.json");
        json_object_update_recursive(tokenizer, json_object_get(chosen, "change"));
        assert_int_equal(json_dump_file(tokenizer, "model/tokenizer.json", 0), 0);
        json_t *result = printed_json(test, run_ok(test, "snug import model -o out.gguf --force --json"));
        assert_string_equal(snug_result_string(result, "model.pre_tokenizer"), snug_result_string(chosen, "name"));
        assert_tokens(test, "out.gguf", snug_result_string(expected, "text"), json_object_get(chosen, "tokens"));
    }
}

static void open_source(fixture *test, const char *source, model_file *model) {
    assert_ok(test, source_open(test->context, source, MODEL_WITH_DATA, model));
}

static void weights_keep_their_type_and_vectors_become_f32(void **state) {
    fixture *test = *state;
    static const char *const names[] = {"llama", "llama-bf16", "llama-f16"};
    static const int types[][2] = {{GGML_TYPE_F32, 0}, {GGML_TYPE_BF16, 32}, {GGML_TYPE_F16, 1}};
    model_file models[3];
    float *values[3];
    for (int i = 0; i < 3; i++) {
        tiny_checkpoint_write(test, tiny_checkpoint_case(test, names[i]), names[i], 1);
        open_source(test, names[i], &models[i]);
        assert_int_equal(model_integer(&models[i], "general.file_type", -1), types[i][1]);
        values[i] = POOL_ARRAY(&test->memory, float, model_parameters(&models[i]));
        float *next = values[i];
        for (size_t t = 0; t < models[i].tensor_count; t++) {
            const model_tensor *tensor = &models[i].tensors[t];
            assert_int_equal(tensor->type.id, tensor->dimensions == 1 ? GGML_TYPE_F32 : types[i][0]);
            assert_ok(test, model_read_rows(test->context, tensor, 0, model_tensor_rows(tensor), next));
            next += tensor->shape[0] * model_tensor_rows(tensor);
        }
        assert_memory_equal(values[i], values[0], model_parameters(&models[i]) * sizeof(float));
        model_close(&models[i]);
    }
}

static void the_same_model_saved_otherwise_gives_the_same_bytes(void **state) {
    fixture *test = *state;
    json_t *chosen = tiny_checkpoint_case(test, "llama");
    tiny_checkpoint_write(test, chosen, "plain/model", 1);
    json_t *tensors = json_object_get(chosen, "tensors");
    json_object_set(tensors, "lm_head.weight", json_object_get(tensors, "model.embed_tokens.weight"));
    json_object_set_new(tensors, "model.layers.0.self_attn.rotary_emb.inv_freq", json_pack("[i]", 4));
    json_object_set_new(chosen, "copies", json_pack("{s:s}", "lm_head.weight", "model.embed_tokens.weight"));
    tiny_checkpoint_write(test, chosen, "other/model", 4);
    run_ok(test,
           "cd other/model && sed -i '1s/^{/\\xef\\xbb\\xbf{\"a\": [Infinity, -Infinity, NaN, \"NaN\\\\\"\"],\\r\\n"
           "\"b\": 1000000000000000019884624838656,/' config.json && printf '\\xff' > README.md");
    run_ok(test, "snug import plain/model -o a.gguf && snug import other/model/ -o b.gguf && cmp a.gguf b.gguf");
}

static bool is_tied(fixture *test, const json_t *chosen) {
    tiny_checkpoint_write(test, chosen, "model", 1);
    return json_is_true(result_get(printed_json(test, run_ok(test, "snug import model --force --json")), "model.tied"));
}

static void a_head_is_dropped_only_when_tied_and_equal(void **state) {
    fixture *test = *state;
    json_t *chosen = tiny_checkpoint_case(test, "llama"), *tensors = json_object_get(chosen, "tensors");
    json_t *config = json_object_get(chosen, "config");
    json_object_set(tensors, "lm_head.weight", json_object_get(tensors, "model.embed_tokens.weight"));
    assert_false(is_tied(test, chosen));
    json_object_set_new(chosen, "copies", json_pack("{s:s}", "lm_head.weight", "model.embed_tokens.weight"));
    assert_true(is_tied(test, chosen));
    json_object_set_new(config, "tie_word_embeddings", json_false());
    assert_false(is_tied(test, chosen));
    json_object_del(config, "tie_word_embeddings");
    json_object_del(tensors, "model.embed_tokens.weight");
    assert_true(is_tied(test, chosen));
}

static void tokens_are_typed_padded_and_given_their_roles(void **state) {
    fixture *test = *state;
    int start = (int)snug_result_number(expected_json(test, "tokenizer.json"), "added_tokens.0.id");
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    change_json(test, "model/tokenizer_config.json",
                "{'bos_token': {'content': '<|start|>'}, 'pad_token': null, 'add_bos_token': true,"
                " 'added_tokens_decoder': {'410': {'content': '<late>', 'special': true}}}");
    change_json(test, "model/special_tokens_map.json", "{'eos_token': '<|stop|>'}");
    change_json(test, "model/config.json", "{'eos_token_id': 5, 'pad_token_id': [7, 8], 'unk_token_id': 416}");
    model_file model;
    open_source(test, "model", &model);
    assert_int_equal(model_integer(&model, "tokenizer.ggml.bos_token_id", -1), start);
    assert_int_equal(model_integer(&model, "tokenizer.ggml.eos_token_id", -1), start + 1);
    assert_int_equal(model_integer(&model, "tokenizer.ggml.padding_token_id", -1), 7);
    assert_null(model_find_entry(&model, "tokenizer.ggml.unknown_token_id"));
    assert_int_equal(model_integer(&model, "tokenizer.ggml.add_bos_token", -1), 1);
    const model_entry *types = model_find_entry(&model, "tokenizer.ggml.token_type");
    const int wanted[][2] = {{0, 1}, {start, 3}, {start + 2, 4}, {start + 3, 3}, {409, 5}, {410, 3}, {415, 5}};
    assert_int_equal(types->count, 416);
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        assert_near(model_entry_number(types, wanted[i][0], -1), wanted[i][1], 0);
    model_close(&model);
}

static void assert_key(fixture *test, const char *key, const char *wanted) {
    model_file model;
    context_begin(test->context);
    open_source(test, "model", &model);
    const char *value = model_string(&model, key, &test->memory);
    assert_string_equal(value ? value : "absent", wanted);
    model_close(&model);
}

static void chat_templates_are_kept_from_every_place(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    assert_key(test, "tokenizer.chat_template", "absent");
    change_json(test, "model/chat_template.json", "{'chat_template': 'a'}");
    assert_key(test, "tokenizer.chat_template", "a");
    change_json(test, "model/tokenizer_config.json", "{'chat_template': 'b'}");
    assert_key(test, "tokenizer.chat_template", "b");
    change_json(test, "model/tokenizer_config.json",
                "{'chat_template': [{'name': 'tool use', 'template': 'c'}, {'name': 'default', 'template': 'd'}]}");
    assert_key(test, "tokenizer.chat_template", "d");
    assert_key(test, "tokenizer.chat_template.tool_use", "c");
    write_string("model/chat_template.jinja", "e\r\n{{ x }}\n");
    run_ok(test, "mkdir model/additional_chat_templates && printf f > model/additional_chat_templates/tool_use.jinja");
    assert_key(test, "tokenizer.chat_template", "e\n{{ x }}\n");
    assert_key(test, "tokenizer.chat_template.tool_use", "f");
}

static void the_licence_and_sampling_defaults_are_kept(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    write_string("model/README.md", "---\ntags: []\n---\nlicense: prose\n");
    assert_key(test, "general.license", "absent");
    write_string("model/README.md", "\xef\xbb\xbf---\r\nlicense: \"apache-2.0\"\r\n---\r\n");
    assert_key(test, "general.license", "apache-2.0");
    assert_key(test, "general.size_label", "29K");
    change_json(test, "model/generation_config.json", "{'temperature': 0.5, 'top_k': 20}");
    model_file model;
    open_source(test, "model", &model);
    assert_int_equal(model_integer(&model, "general.sampling.top_k", -1), 20);
    assert_near(model_entry_number(model_find_entry(&model, "general.sampling.temp"), 0, -1), 0.5, 0);
    model_close(&model);
}

static void the_hashes_are_those_of_the_files_on_any_number_of_threads(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    for (int threads = 1; threads <= 2; threads++) {
        json_t *result = printed_json(test, run_ok(test, "snug import model -o a.gguf --force --json -t %d", threads));
        assert_contains(run_ok(test, "sha256sum a.gguf").out, snug_result_string(result, "output.sha256"));
        assert_contains(run_ok(test, "sha256sum model/*.safetensors").out,
                        snug_result_string(result, "inputs.2.sha256"));
    }
}

static void a_users_jinja_file_is_the_template(void **state) {
    fixture *test = *state;
    const char *path = shared_path(test, "cases/user-files/chat_template.jinja");
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "qwen3.5"), "model", 1);
    change_json(test, "model/tokenizer_config.json", "{'chat_template': 'stale'}");
    run_ok(test, "cp '%s' model", path);
    assert_key(test, "tokenizer.chat_template", run_ok(test, "cat '%s'", path).out);
}

static void a_split_gguf_is_joined(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama-bf16"), "tiny", 1);
    assert_contains(run_ok(test, "snug import tiny").out, "Wrote tiny-BF16.gguf");
    run_ok(test, "llama-gguf-split --split-max-tensors 8 tiny-BF16.gguf part");
    json_t *result = printed_json(test, run_ok(test, "snug import part-00002-of-00003.gguf -o joined.gguf --json"));
    assert_int_equal(json_array_size(json_object_get(result, "inputs")), 3);
    assert_contains(run_ok(test, "cmp tiny-BF16.gguf joined.gguf && sha256sum joined.gguf").out,
                    snug_result_string(result, "output.sha256"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_family_gives_the_logits_of_transformers),
        TEST(every_pre_tokenizer_gives_the_tokens_of_transformers),
        TEST(weights_keep_their_type_and_vectors_become_f32),
        TEST(the_same_model_saved_otherwise_gives_the_same_bytes),
        TEST(a_head_is_dropped_only_when_tied_and_equal),
        TEST(tokens_are_typed_padded_and_given_their_roles),
        TEST(chat_templates_are_kept_from_every_place),
        TEST(the_licence_and_sampling_defaults_are_kept),
        TEST(the_hashes_are_those_of_the_files_on_any_number_of_threads),
        TEST(a_users_jinja_file_is_the_template),
        TEST(a_split_gguf_is_joined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
