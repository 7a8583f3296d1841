/* Later families, their tokenizers and adapters, against the results that make_families.py has stored. */
#include "base/result.h"
#include "source/source.h"
#include "support/tiny_checkpoint.h"

#include <string.h>

static bool import(fixture *test, const char *source) {
    test->context->settings.force = true;
    snug_result *result = snug_import(test->context, &(snug_import_options){.source = source, .output = "out.gguf"});
    snug_result_free(result);
    return result;
}

static void open_converted(fixture *test, const char *source, model_file *model) {
    assert_ok(test, import(test, source));
    assert_ok(test, model_open(test->context, "out.gguf", MODEL_WITH_DATA, model));
}

static void every_family_and_adapter_gives_the_logits_of_transformers(void **state) {
    fixture *test = *state;
    json_t *expected = expected_json(test, "families.json"), *cases = json_object_get(expected, "cases");
    double worst = 0;
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *chosen = json_array_get(cases, i);
        const char *name = snug_result_string(chosen, "name");
        bool is_adapted = json_object_get(chosen, "adapter");
        folder_remove("base");
        tiny_checkpoint_write(test, chosen, "base", 1 + (int)i % 2);
        if (is_adapted)
            tiny_adapter_write(test, chosen, "adapter");
        assert_ok(test, import(test, is_adapted ? "adapter" : "base"));
        double distance = logit_distance(test, "out.gguf", expected, json_object_get(chosen, "logits"));
        print_message("%-32s %.2g\n", name, distance);
        /* ggml takes GELU from a table of F16. */
        worst = MAX(worst, distance / (strstr(name, "gemma") ? 0.01 : 3e-4));
    }
    assert_near(worst, 0, 1);
}

static void every_tokenizer_gives_the_tokens_of_its_library(void **state) {
    fixture *test = *state;
    json_t *expected = expected_json(test, "family_tokens.json"), *cases = json_object_get(expected, "cases");
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *chosen = json_array_get(cases, i);
        json_t *change = json_object_get(chosen, "change");
        tiny_checkpoint_write(test, tiny_checkpoint_case(test, snug_result_string(chosen, "family")), "model", 1);
        if (change) {
            json_t *tokenizer = expected_json(test, snug_result_string(chosen, "file"));
            json_object_update_recursive(tokenizer, change);
            assert_int_equal(json_dump_file(tokenizer, "model/tokenizer.json", 0), 0);
        } else {
            run_ok(test, "rm model/tokenizer.json; cp " SOURCE_FOLDER
                         "/tests/convert/expected/pieces.model model/tokenizer.model");
            change_json(test, "model/tokenizer_config.json", "{'bos_token': '<s>'}");
        }
        model_file model;
        open_converted(test, "model", &model);
        const char *name = model_string(&model, "tokenizer.ggml.pre", &test->memory),
                   *wanted = snug_result_string(chosen, "name");
        assert_string_equal(name ? name : "none", wanted ? wanted : "none");
        model_close(&model);
        assert_tokens(test, "out.gguf", snug_result_string(expected, "text"), json_object_get(chosen, "tokens"));
    }
}

static void write_with_pieces(fixture *test, const char *family) {
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, family), "model", 1);
    run_ok(test,
           "cd " SOURCE_FOLDER "/tests/convert/expected && cp pieces.json '%s/model/tokenizer.json' && cp pieces.model "
           "'%s/model/tokenizer.model'",
           test->folder, test->folder);
}

static int64_t token_type(const model_file *model, int id) {
    return (int64_t)model_entry_number(model_find_entry(model, "tokenizer.ggml.token_type"), id, -1);
}

static void added_tokens_join_the_pieces(void **state) {
    fixture *test = *state;
    write_with_pieces(test, "gemma3");
    change_json(test, "model/tokenizer_config.json",
                "{'added_tokens_decoder': {'400': {'content': '<unused0>'}, '401': {'content': '▁▁▁▁'},"
                " '416': {'content': '<image_soft_token>', 'special': true}}}");
    model_file model;
    open_converted(test, "model", &model);
    const int wanted[][2] = {{1, 3}, {3, 4}, {5, 6}, {399, 1}, {400, 3}, {401, 4}, {402, 5}};
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        assert_int_equal(token_type(&model, wanted[i][0]), wanted[i][1]);
    model_close(&model);
    assert_contains(run_ok(test, "llama-tokenize -m out.gguf -p '    ' --ids --log-disable").out, "[1, 401]");
    run_ok(test, "truncate -s 3000 model/tokenizer.model");
    assert_fails(test, import(test, "model"), "model/tokenizer.model: not a whole SentencePiece model");
}

static void gemma4_keeps_its_markers_visible(void **state) {
    fixture *test = *state;
    write_with_pieces(test, "gemma4-large");
    change_json(
        test, "model/tokenizer.json",
        "{'pre_tokenizer': {'prepend_scheme': 'never'}, 'post_processor': null, 'added_tokens': ["
        "{'id': 400, 'content': '<|channel>', 'special': true}, {'id': 401, 'content': '<turn|>', 'special': true}]}");
    change_json(test, "model/generation_config.json", "{'suppress_tokens': [7, 9000]}");
    model_file model;
    open_converted(test, "model", &model);
    assert_int_equal(token_type(&model, 400), 4);
    assert_int_equal(token_type(&model, 401), 3);
    assert_int_equal(model_integer(&model, "tokenizer.ggml.add_bos_token", -1), 1);
    assert_int_equal(model_find_entry(&model, "tokenizer.ggml.suppress_tokens")->count, 1);
    model_close(&model);
}

static void prediction_layers_are_counted_by_their_tensors(void **state) {
    fixture *test = *state;
    json_t *chosen = tiny_checkpoint_case(test, "qwen3.5"), *tensors = json_object_get(chosen, "tensors"), *shape;
    for (int count = 1; count >= 0; count--) {
        model_file model;
        tiny_checkpoint_write(test, chosen, "model", 1);
        open_converted(test, "model", &model);
        assert_int_equal(model_integer(&model, "qwen35.block_count", -1), 4 + count);
        assert_int_equal(model_integer(&model, "qwen35.nextn_predict_layers", 0), count);
        assert_int_equal(model_find_tensor(&model, "blk.4.nextn.eh_proj.weight") != NULL, count);
        model_close(&model);
        const char *name;
        void *next;
        json_object_foreach_safe(tensors, next, name, shape) {
            if (strncmp(name, "mtp.", 4) == 0)
                json_object_del(tensors, name);
        }
    }
}

static void mistrals_context_ends_with_its_window(void **state) {
    fixture *test = *state;
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "mistral"), "model", 1);
    change_json(test, "model/config.json", "{'sliding_window': 100}");
    outcome ran = run_ok(test, "snug import model --json");
    assert_contains(ran.err, "window's 100 tokens");
    assert_near(snug_result_number(printed_json(test, ran), "model.context_length"), 100, 0);
}

static void assert_template(fixture *test, const char *source, const char *wanted) {
    model_file model;
    context_begin(test->context);
    assert_ok(test, source_open(test->context, source, MODEL_WITH_DATA, &model));
    assert_string_equal(model_string(&model, "tokenizer.chat_template", &test->memory), wanted);
    model_close(&model);
}

static void an_adapter_brings_its_template_and_its_tokens(void **state) {
    fixture *test = *state;
    json_t *chosen = tiny_checkpoint_case(test, "lora"),
           *tensors = json_object_get(json_object_get(chosen, "adapter"), "tensors");
    json_object_set_new(tensors, "base_model.model.model.embed_tokens.weight", json_pack("[i, i]", 420, 32));
    json_object_set_new(tensors, "base_model.model.lm_head.weight", json_pack("[i, i]", 420, 32));
    tiny_checkpoint_write(test, chosen, "runs/base", 1);
    tiny_adapter_write(test, chosen, "runs/adapter");
    write_string("runs/base/chat_template.jinja", "base");
    assert_template(test, "runs/adapter", "base");
    write_string("runs/base/chat_template.jinja", "changed base");
    assert_template(test, "runs/adapter", "changed base");
    change_json(test, "runs/adapter/tokenizer_config.json",
                "{'chat_template': 'inline', 'added_tokens_decoder': {'419': {'content': '<new>', 'special': true}}}");
    assert_template(test, "runs/adapter", "inline");
    write_string("runs/adapter/chat_template.jinja", "own");
    assert_template(test, "runs/adapter", "own");
    assert_ok(test, import(test, "runs/adapter"));
    assert_contains(run_ok(test, "llama-tokenize -m out.gguf -p '<new>' --ids --log-disable").out, "[419]");
}

static void adapters_that_are_no_plain_sum_are_refused(void **state) {
    static const char *const cases[][2] = {
        {"{'peft_type': 'IA3'}", "this adapter has IA3"},
        {"{'init_lora_weights': 'pissa'}", "this adapter has pissa"},
        {"{'target_parameters': ['experts']}", "target_parameters"},
        {"{'alpha_pattern': {'[qk]_proj': 2}}", "regular expression"},
        {"{'lora_alpha': null}", "needs lora_alpha"},
        {"{'use_dora': true}", "no DoRA magnitude"},
        {"{'base_model_name_or_path': '/lost/base'}", "/lost/base"},
        {"{'base_model_name_or_path': 'other'}", "do not fit the base"},
    };
    fixture *test = *state;
    json_t *chosen = tiny_checkpoint_case(test, "lora");
    tiny_checkpoint_write(test, chosen, "base", 1);
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "mistral"), "other", 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tiny_adapter_write(test, chosen, "adapter");
        change_json(test, "adapter/adapter_config.json", cases[i][0]);
        assert_fails(test, import(test, "adapter"), cases[i][1]);
    }
    tiny_adapter_write(test, chosen, "other");
    assert_fails(test, import(test, "other"), "both a model and an adapter");
    json_object_set_new(json_object_get(json_object_get(chosen, "adapter"), "tensors"),
                        "base_model.model.model.layers.2.mlp.up_proj.lora_A.weight", json_pack("[i, i]", 4, 32));
    tiny_adapter_write(test, chosen, "adapter");
    assert_fails(test, import(test, "adapter"), "the adapter's tensor base_model.model.model.layers.2.mlp");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_family_and_adapter_gives_the_logits_of_transformers),
        TEST(every_tokenizer_gives_the_tokens_of_its_library),
        TEST(added_tokens_join_the_pieces),
        TEST(gemma4_keeps_its_markers_visible),
        TEST(prediction_layers_are_counted_by_their_tensors),
        TEST(mistrals_context_ends_with_its_window),
        TEST(an_adapter_brings_its_template_and_its_tokens),
        TEST(adapters_that_are_no_plain_sum_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
