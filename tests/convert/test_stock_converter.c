/* Families that snug leaves to llama.cpp's converter, for which a shell script stands in. */
#include "base/result.h"
#include "engine/architectures.h"
#include "support/mock_hub.h"
#include "support/tiny_checkpoint.h"

#include <string.h>

#define COMMIT "1111111111111111111111111111111111111111"

static const char CONVERTER[] = "#!/bin/sh\n"
                                "[ $1 = --print-supported-models ] && exec echo '  - Phi3ForCausalLM'\n"
                                "echo $HF_HUB_OFFLINE $2 $3 $4 $(ls $1) > seen; cp $1/tokenizer_config.json seen.json\n"
                                "cat wanted.gguf > \"${5#--outfile=}\"\n";

static void write_foreign(fixture *test, const char *class_name) {
    folder_remove("model");
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "llama"), "model", 1);
    run_ok(test, "snug import model -o wanted.gguf --force; touch model/modeling.py model/merges.txt");
    change_json(test, "model/config.json", pool_format(&test->memory, "{'architectures': ['%s']}", class_name));
    change_json(test, "model/tokenizer_config.json", "{'chat_template': 'stale'}");
    write_string("converter", CONVERTER);
    run_ok(test, "chmod +x converter");
}

static void the_converter_gets_the_checkpoint_without_its_code(void **state) {
    fixture *test = *state;
    write_foreign(test, "Phi3ForCausalLM");
    write_string("model/chat_template.jinja", "\"fresh\"\n");
    outcome ran = run_ok(test, "snug import model --converter converter --json");
    assert_contains(ran.err, "running llama.cpp's converter, since the architecture is Phi3ForCausalLM");
    assert_contains(run_ok(test, "cmp model-F32.gguf wanted.gguf && sha256sum wanted.gguf").out,
                    snug_result_string(printed_json(test, ran), "output.sha256"));
    assert_string_equal(run_ok(test, "cat seen; find . -name 'checkpoint-*'").out,
                        "1 --outtype f32 --model-name=model chat_template.jinja config.json merges.txt "
                        "model.safetensors tokenizer.json tokenizer_config.json\n");
    assert_contains(run_ok(test, "cat seen.json").out, "\"stale\", \"chat_template\": \"\\\"fresh\\\"\\n\"}");
    run_ok(test, "snug inspect model --hash --converter converter && cmp snug/converted/*/*/model.gguf wanted.gguf");
}

static void a_failure_shows_its_last_line_and_leaves_nothing(void **state) {
    static const char *const cases[][2] = {
        {"echo early; echo \"No module named 'torch'\" >&2; exit 1", "failed: No module named 'torch'; install"},
        {"head -c 20000 wanted.gguf > \"${5#--outfile=}\"", "wrote no whole GGUF"},
        {"kill -9 $$", "was killed"},
    };
    fixture *test = *state;
    write_foreign(test, "Phi3ForCausalLM");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_string("converter", pool_format(&test->memory, "#!/bin/sh\n%s\n", cases[i][0]));
        assert_refused(run(test, "snug import model -o out.gguf --converter converter"), cases[i][1]);
    }
    assert_refused(run(test, "snug import model -o out.gguf --converter model"),
                   "no converter model/convert_hf_to_gguf.py");
    assert_string_equal(run_ok(test, "find . -name '*out.gguf*' -o -name 'checkpoint-*'").out, "");
}

static void what_llama_cpp_would_get_wrong_is_not_handed_over(void **state) {
    fixture *test = *state;
    write_foreign(test, "LlamaForCausalLM");
    change_json(test, "model/config.json", "{'hidden_act': 'relu'}");
    assert_refused(run(test, "snug import model --converter converter"), "would not compute");
    assert_false(file_exists("seen"));
}

static outcome import_from_hub(fixture *test, const char *class_name, const char *flags, bool *has_weights) {
    mock_hub hub;
    write_foreign(test, class_name);
    run_ok(test, "rm -rf site snug");
    mock_hub_publish(test, "model", "main", COMMIT);
    mock_hub_start(&hub);
    outcome ran = run(test, "HF_ENDPOINT=%s snug import owner/model@main -o out.gguf --force %s", hub.address, flags);
    *has_weights = strstr(mock_hub_requests(test, &hub), "model.safetensors");
    mock_hub_stop(&hub);
    return ran;
}

static void the_hub_is_asked_for_weights_only_if_they_can_be_used(void **state) {
    fixture *test = *state;
    bool has_weights = false, runs_llama = false, runs_nonsense = true, runs_deepseek4 = false;
    assert_int_equal(import_from_hub(test, "Phi3ForCausalLM", "--converter converter", &has_weights).status, 0);
    assert_contains(run_ok(test, "cmp out.gguf wanted.gguf; cat seen").out, "merges.txt model.safetensors");
    assert_refused(import_from_hub(test, "NewForCausalLM", "--converter converter", &has_weights),
                   "lacks NewForCausalLM");
    assert_false(has_weights);
    assert_ok(test, engine_has_architecture(test->context, "llama", &runs_llama) &&
                        engine_has_architecture(test->context, "nonsense", &runs_nonsense) &&
                        engine_has_architecture(test->context, "deepseek4", &runs_deepseek4));
    assert_true(runs_llama && !runs_nonsense);
    assert_refused(import_from_hub(test, "DeepseekV4ForCausalLM", "--converter converter", &has_weights),
                   runs_deepseek4 ? "lacks DeepseekV4" : "takes a build of 7 August 2026 or later");
    assert_false(has_weights);
}

static void without_a_converter_the_commands_are_shown(void **state) {
    fixture *test = *state;
    bool has_weights = false;
    assert_refused(import_from_hub(test, "Phi3ForCausalLM", "--converter none", &has_weights),
                   "&& hf download owner/model --revision main --local-dir checkpoint && python3 "
                   "llama.cpp/convert_hf_to_gguf.py --outfile model.gguf checkpoint");
    assert_false(has_weights);
    assert_refused(run(test, "mv model 'my model'; snug import 'my model' --converter none"),
                   "--outfile model.gguf 'my model'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_converter_gets_the_checkpoint_without_its_code),
        TEST(a_failure_shows_its_last_line_and_leaves_nothing),
        TEST(what_llama_cpp_would_get_wrong_is_not_handed_over),
        TEST(the_hub_is_asked_for_weights_only_if_they_can_be_used),
        TEST(without_a_converter_the_commands_are_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
