/* What cannot be converted faithfully is refused by name, and nothing is left behind. */
#include "support/tiny_checkpoint.h"

#include <string.h>

typedef struct {
    const char *base, *change, *cause;
} refusal;

static void assert_not_imported(fixture *test, const char *cause) {
    test->context->settings.converter = "none";
    assert_fails(test, snug_import(test->context, &(snug_import_options){"model", "out.gguf"}), cause);
    assert_false(file_exists("out.gguf") || file_exists(".out.gguf.snug-partial"));
}

static void write_case(fixture *test, const char *name, int shards) {
    folder_remove("model");
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, name), "model", shards);
}

static void try_changes(fixture *test, const char *path, const refusal *cases, size_t count) {
    for (size_t i = 0; i < count; i++) {
        write_case(test, cases[i].base ? cases[i].base : "llama", 2);
        change_json(test, path, cases[i].change);
        assert_not_imported(test, cases[i].cause);
    }
}

static void configs_that_llama_cpp_would_run_differently(void **state) {
    static const refusal cases[] = {
        {NULL, "{'architectures': ['Phi3ForCausalLM']}", "the architecture is Phi3ForCausalLM"},
        {"ministral3", "{'text_config': {'model_type': 'mistral4'}}", "the architecture is Mistral3For"},
        {NULL, "{'architectures': null, 'model_type': 'mamba'}", "the architecture is mamba"},
        {NULL, "{'architectures': null, 'model_type': null}", "names no architecture"},
        {NULL, "{'quantization_config': {'quant_method': 'awq'}}", "quantized by the method awq"},
        {NULL, "{'hidden_act': 'gelu'}", "hidden_act \"gelu\""},
        {NULL, "{'is_causal': false}", "not causal"},
        {NULL, "{'partial_rotary_factor': 0.5}", "partial_rotary_factor"},
        {NULL, "{'rope_scaling': {'type': 'longrope'}}", "the rope scaling longrope"},
        {NULL, "{'rope_parameters': {'full_attention': {}}}", "one flat object"},
        {"qwen2-yarn", "{'rope_scaling': {'beta_fast': 16}}", "beta_fast"},
        {"qwen2", "{'rope_scaling': {'type': 'llama3', 'factor': 8}}", "the rope scaling llama3"},
        {"qwen2", "{'use_sliding_window': true, 'max_window_layers': 1}", "sliding_attention"},
        {"qwen2", "{'head_dim': 16}", "do not add up"},
        {"llama", "{'head_dim': 4096, 'num_attention_heads': 4096}", "heads of over 2^20 values"},
        {"qwen3-yarn-5", "{'attention_bias': true}", "attention_bias"},
        {"qwen3-experts", "{'norm_topk_prob': false}", "norm_topk_prob"},
        {"qwen3-experts", "{'mlp_only_layers': [0]}", "mlp_only_layers"},
        {"qwen3.5-experts",
         "{'layer_types': ['linear_attention', 'full_attention', 'full_attention', 'full_attention']}",
         "follow no period"},
        {"qwen3.5-experts", "{'linear_value_head_dim': 8}", "linear_value_head_dim"},
        {"gemma3", "{'query_pre_attn_scalar': 4}", "query_pre_attn_scalar"},
        {"gemma3", "{'attn_logit_softcapping': 50}", "attn_logit_softcapping"},
        {"gemma3", "{'rope_parameters': {'sliding_attention': {'rope_type': 'linear'}}}", "sliding layers"},
        {"gemma4-large", "{'num_kv_shared_layers': 1}", "num_kv_shared_layers"},
        {"gemma4-large", "{'use_bidirectional_attention': 'all'}", "use_bidirectional_attention"},
        {"gemma4-large", "{'per_layer_config': {'0': {'head_dim': 8}}}", "several widths"},
        {"smollm3", "{'no_rope_layers': [1, 0, 1, 0]}", "no_rope_layers"},
        {"gpt-oss", "{'layer_types': ['full_attention', 'full_attention']}", "do not alternate"},
        {"lfm2", "{'conv_bias': true}", "conv_bias"},
        {"lfm2", "{'layer_types': ['conv']}", "an item in layer_types for each layer"},
        {"granite4-dense", "{'layer_types': ['mamba', 'attention']}", "layers of the type mamba"},
    };
    try_changes(*state, "model/config.json", cases, COUNT_OF(cases));
}

static void models_that_no_gguf_would_help_are_not_sent_for_one(void **state) {
    static const char *const cases[][2] = {
        {"{'architectures': ['XLMRobertaModel']}", "is an encoder"},
        {"{'architectures': null, 'model_type': 'bert'}", "is an encoder"},
        {"{'architectures': ['LlamaForSequenceClassification']}", "is a classifier"},
        {"{'architectures': ['BartModel'], 'is_encoder_decoder': true}", "with an encoder"},
        {"{'architectures': ['LLaDAModelLM']}", "is a diffusion model"},
        {"{'architectures': ['ChameleonForCausalLM']}", "edits its logits"},
        {"{'is_causal': false, 'hidden_act': 'gelu'}", "not causal"},
    };
    fixture *test = *state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_case(test, "llama", 1);
        change_json(test, "model/config.json", cases[i][0]);
        outcome ran = run(test, "snug import model -o out.gguf");
        assert_refused(ran, cases[i][1]);
        assert_null(strstr(ran.err, "GGUF"));
    }
}

static void configs_that_are_damaged_or_disagree_with_the_weights(void **state) {
    static const refusal cases[] = {
        {NULL, "{'hidden_size': null}", "needs hidden_size"},
        {NULL, "{'num_attention_heads': 0}", "needs num_attention_heads"},
        {NULL, "{'num_attention_heads': 64}", "even width"},
        {NULL, "{'num_key_value_heads': 3}", "whole groups"},
        {NULL, "{'vocab_size': 1e12}", "needs vocab_size"},
        {NULL, "{'num_hidden_layers': 1.5}", "needs num_hidden_layers"},
        {NULL, "{'rms_norm_eps': 'small'}", "needs rms_norm_eps"},
        {NULL, "{'attention_bias': 1}", "true or false"},
        {NULL, "{'rope_scaling': {'type': 'linear'}}", "needs factor"},
        {NULL, "{'intermediate_size': 64}", "shape of tensor model.layers.0.mlp.gate_proj.weight"},
        {NULL, "{'num_hidden_layers': 3}", "lacks the tensor model.layers.2.input_layernorm.weight"},
        {NULL, "{'num_hidden_layers': 1}", "model.layers.1.input_layernorm.weight has no place"},
        {NULL, "{'tie_word_embeddings': false}", "lacks the tensor lm_head.weight"},
        {NULL, "{'vocab_size': 300}", "the model has only 300 embeddings"},
        {"granite-experts", "{'num_experts_per_tok': 5}", "needs num_experts_per_tok"},
        {"granite", "{'logits_scaling': 0}", "needs logits_scaling"},
    };
    try_changes(*state, "model/config.json", cases, COUNT_OF(cases));
}

static void tokenizers_that_cannot_be_proved(void **state) {
    static const refusal cases[] = {
        {NULL, "{'model': {'type': 'Unigram'}}", "the tokenizer is Unigram"},
        {NULL, "{'model': {'byte_fallback': true}}", "'ByteLevel byte_fallback'"},
        {NULL, "{'model': {'end_of_word_suffix': '</w>'}}", "marks parts of words"},
        {NULL, "{'model': {'ignore_merges': true}}", "'ByteLevel ignore_merges'"},
        {NULL, "{'normalizer': {'type': 'Lowercase'}}", "'Lowercase ByteLevel'"},
        {NULL, "{'pre_tokenizer': null}", "'no steps'"},
        {NULL, "{'pre_tokenizer': {'add_prefix_space': true}}", "add_prefix_space"},
        {NULL, "{'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': 'x+'}, 'behavior': 'Isolated'}}", "Split(x+)"},
        {NULL, "{'post_processor': {'type': 'BertProcessing'}}", "BertProcessing"},
        {NULL, "{'post_processor': {'type': 'TemplateProcessing', 'single': [{'SpecialToken': {'id': '?!'}}]}}",
         "each end"},
        {NULL, "{'added_tokens': [{'id': 410, 'content': '<x>', 'rstrip': true}]}", "'<x>' has the option rstrip"},
        {NULL, "{'added_tokens': [{'id': 410, 'content': 'a'}]}", "the token 'a' two ids"},
        {NULL, "{'added_tokens': [{'id': -1, 'content': '<x>'}]}", "without a text or an id"},
        {NULL, "{'model': {'vocab': {'other': 0}}}", "the id 0 to two tokens"},
        {NULL, "{'model': {'merges': ['a b', 'ab']}}", "merge 2"},
    };
    try_changes(*state, "model/tokenizer.json", cases, COUNT_OF(cases));
}

static void an_index_names_no_path_outside_its_folder(void **state) {
    static const refusal cases[] = {
        {NULL, "{'weight_map': {'x': '../outside.safetensors'}}", "not a plain file name"},
        {NULL, "{'weight_map': {'x': '/outside.safetensors'}}", "not a plain file name"},
        {NULL, "{'weight_map': {'x': '..'}}", "not a plain file name"},
        {NULL, "{'weight_map': {'x': 3}}", "not a plain file name"},
        {NULL, "{'weight_map': {'x': 'lost.safetensors'}}", "cannot read model/lost.safetensors"},
        {NULL, "{'weight_map': null}", "weight_map must list"},
    };
    try_changes(*state, "model/model.safetensors.index.json", cases, COUNT_OF(cases));
}

static void folders_with_files_missing_or_damaged(void **state) {
    static const refusal cases[] = {
        {"llama", "rm config.json", "has no config.json"},
        {"llama", "mv config.json adapter_config.json", "holds an adapter"},
        {"llama", "truncate -s 50 config.json", "config.json: damaged JSON in line 1"},
        {"llama", "ln -s lost chat_template.jinja", "cannot read model/chat_template.jinja"},
        {"llama", "echo [] > config.json", "does not hold a JSON object"},
        {"llama", "rm tokenizer.json", "no tokenizer.json or tokenizer.model"},
        {"llama", "mv tokenizer.json tokenizer.model", "not a whole SentencePiece model"},
        {"llama", "mv model.safetensors pytorch_model.bin", "has neither model.safetensors"},
        {"llama", "truncate -s -1 model.safetensors", "truncated in tensor"},
        {"llama", "echo version git-lfs > model.safetensors", "git lfs pull"},
        {"llama", "sed -i 's/\"F32\"/\"I32\"/' model.safetensors", "is I32, and snug converts"},
        {"llama",
         "mv model.safetensors a; cp a b; echo '{\"weight_map\": {\"x\": \"a\", \"y\": \"b\"}}' > "
         "model.safetensors.index.json",
         "is in two shards"},
        {"llama", "truncate -s -2 *.safetensors; printf '\\xc0\\x7f' >> model.safetensors", "holds a NaN"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_case(*state, cases[i].base, 1);
        run_ok(*state, "cd model; %s", cases[i].change);
        assert_not_imported(*state, cases[i].cause);
    }
}

static void an_infinity_in_16_bits_names_its_tensor(void **state) {
    fixture *test = *state;
    static const char *const cases[][3] = {{"llama-f16", "\\x00\\xfc", "\\xff\\xfb"},
                                           {"llama-bf16", "\\x80\\xff", "\\x7f\\xff"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *chosen = tiny_checkpoint_case(test, cases[i][0]);
        json_object_set_new(json_object_get(chosen, "tensors"), "lm_head.weight", json_pack("[i, i]", 416, 32));
        tiny_checkpoint_write(test, chosen, "model", 1);
        run_ok(test, "truncate -s -2 model/*.safetensors; printf '%s' >> model/model.safetensors", cases[i][1]);
        assert_not_imported(test, "tensor lm_head.weight holds a NaN or an infinity");
        /* The largest finite value passes. */
        run_ok(test, "truncate -s -2 model/*.safetensors; printf '%s' >> model/model.safetensors; snug import model",
               cases[i][2]);
    }
}

static void outputs_never_cost_an_input(void **state) {
    fixture *test = *state;
    write_case(test, "llama", 1);
    run_ok(test, "snug import model -o a.gguf && sha256sum model/* a.gguf > sums");
    assert_refused(run(test, "snug import model -o a.gguf"), "--force");
    assert_refused(run(test, "snug import a.gguf -o ./a.gguf --force"), "also an input");
    assert_refused(run(test, "snug import model -o model/model.safetensors --force"), "also an input");
    assert_refused(run(test, "snug import model -o model/config.json --force"), "also an input");
    assert_refused(run(test, "ulimit -f 64; snug import model -o a.gguf --force"), "cannot write a.gguf");
    assert_string_equal(run_ok(test, "sha256sum --quiet -c sums; find . -name '*partial*'").out, "");
    snug_cancel(test->context);
    assert_not_imported(test, "interrupted");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(configs_that_llama_cpp_would_run_differently),
        TEST(models_that_no_gguf_would_help_are_not_sent_for_one),
        TEST(configs_that_are_damaged_or_disagree_with_the_weights),
        TEST(tokenizers_that_cannot_be_proved),
        TEST(an_index_names_no_path_outside_its_folder),
        TEST(folders_with_files_missing_or_damaged),
        TEST(an_infinity_in_16_bits_names_its_tensor),
        TEST(outputs_never_cost_an_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
