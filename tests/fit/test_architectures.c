/* `fit` on experts, hybrids and ops without a reverse rule. */
#include "base/result.h"
#include "format/model_file.h"
#include "support/measured.h"
#include "support/tiny_model.h"

#include <math.h>
#include <string.h>

#define SHORT "--tokens 1k --row-length 64 --held-out-tokens 256 --force --work work"

static json_t *fit(fixture *test, const char *words) {
    return printed_json(test, run_ok(test, "snug fit m.gguf -o out.gguf " SHORT " %s --json", words));
}

static const json_t *tensor_named(const json_t *result, const char *name) {
    const json_t *tensors = result_get(result, "tensors");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        if (strcmp(snug_result_string(json_array_get(tensors, i), "name"), name) == 0)
            return json_array_get(tensors, i);
    fail_msg("no tensor %s in the result", name);
    return NULL;
}

/* The engine is libllama itself, which so both loads the file and judges it. */
static void assert_beats_stock_in_llama(fixture *test, int row_length) {
    json_t *compared = measured_compare(
        test, pool_format(&test->memory, "m.gguf out.gguf stock.gguf --engine -c %d --tokens 512", row_length));
    double ours = snug_result_number(compared, "candidates.0.kld.mean");
    double stock = snug_result_number(compared, "candidates.1.kld.mean");
    print_message("  KLD %.4f, and %.4f for the preset\n", ours, stock);
    assert_true(ours > 0 && ours < stock);
}

static void every_family_beats_a_preset_of_its_size(void **state) {
    static const char *const NAMES[] = {"qwen3moe", "qwen35",  "deepseek2",    "glm-dsa",
                                        "gemma3",   "gpt-oss", "granitehybrid"};
    fixture *test = *state;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        print_message("%s\n", NAMES[i]);
        /* With one head, llama-quantize would turn a matrix of the indexer into a vector. */
        bool has_indexer = strcmp(NAMES[i], "glm-dsa") == 0;
        tiny_model_write(
            test, "m.gguf",
            (tiny_model_options){NAMES[i], .width = has_indexer ? 128 : 64, .head_size = 64, .type = GGML_TYPE_BF16});
        run_ok(test, "llama-quantize m.gguf stock.gguf Q4_1 1");
        json_t *result = fit(test, "--like stock.gguf");
        assert_int_equal(json_array_size(result_get(result, "ops_without_gradients")), 0);
        assert_beats_stock_in_llama(test, 64);
        if (!has_indexer)
            continue;
        const json_t *unused = tensor_named(result, "blk.1.indexer.attn_q_b.weight");
        assert_string_equal(snug_result_string(unused, "chosen_by"), "safety");
        assert_string_equal(snug_result_string(unused, "type"), "Q8_0");
        /* Nor does a rule give it a cost, which would have no scale. */
        unused = tensor_named(fit(test, "--like stock.gguf --recipe indexer.attn_q_b=q4_0"),
                              "blk.1.indexer.attn_q_b.weight");
        assert_string_equal(snug_result_string(unused, "type"), "Q4_0");
        assert_near(snug_result_number(unused, "predicted_kld"), 0, 0);
    }
}

static void the_latest_families_fit_and_talk(void **state) {
    fixture *test = *state;
    for (const char *const *name = TINY_LATEST_ARCHITECTURES; *name; name++) {
        print_message("%s\n", *name);
        tiny_model_write(test, "m.gguf", (tiny_model_options){*name, .layers = 3, .width = 64, .type = GGML_TYPE_BF16});
        /* As in published files: the preset alone would put the mixing of the streams in 4 bits. */
        run_ok(test,
               "llama-quantize --tensor-type '(hc_.*fn|_ape)=f32' --tensor-type indexer=q8_0 m.gguf stock.gguf Q4_1 1");
        json_t *result = printed_json(test, run_ok(test, "snug fit m.gguf -o out.gguf --like stock.gguf --tokens 1k "
                                                         "--row-length 256 --held-out-tokens 256 --force --json"));
        assert_int_equal(json_array_size(result_get(result, "ops_without_gradients")), 0);
        size_t index = 0;
        const json_t *tensor = NULL;
        json_array_foreach(result_get(result, "tensors"), index, tensor) {
            if (strcmp(snug_result_string(tensor, "chosen_by"), "safety") == 0)
                assert_contains(snug_result_string(tensor, "name"), "indexer");
        }
        assert_beats_stock_in_llama(test, 256);
        /* Its log may lose the last lines at exit, so the tokens are counted in the third word of its saved state. */
        run_ok(test, "rm -f state; llama-completion -m out.gguf -p Hello -n 140 -c 256 -t 1 -dev none -no-cnv "
                     "--ignore-eos --prompt-cache state --prompt-cache-all");
        run_ok(test, "test $(od -An -tu4 -j8 -N4 state) -ge 140");
    }
}

static void an_mxfp4_source_keeps_its_bits(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "whole.gguf", (tiny_model_options){"gpt-oss", .width = 64, .type = GGML_TYPE_BF16});
    run_ok(test, "llama-quantize whole.gguf m.gguf MXFP4_MOE 1");
    fit(test, "--size $(( $(wc -c < m.gguf) + 4000 ))");
    model_file source, made;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &source));
    assert_ok(test, model_open(test->context, "out.gguf", MODEL_WITH_DATA, &made));
    int kept = 0;
    for (size_t i = 0; i < made.tensor_count; i++) {
        if (source.tensors[i].type.id != GGML_TYPE_MXFP4 || made.tensors[i].type.id != GGML_TYPE_MXFP4)
            continue;
        assert_memory_equal(made.tensors[i].data, source.tensors[i].data, source.tensors[i].bytes);
        kept++;
    }
    assert_int_equal(kept, 6);
    model_close(&source);
    model_close(&made);
}

static void tensors_behind_an_op_without_a_rule_are_measured(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){"rwkv6qwen2", .width = 64});
    run_ok(test, "llama-quantize m.gguf stock.gguf Q4_1 1");
    json_t *result = fit(test, "--like stock.gguf");
    assert_string_equal(snug_result_string(result, "ops_without_gradients.0"), "GATED_LINEAR_ATTN");
    assert_null(result_get(tensor_named(result, "blk.0.time_mix_output.weight"), "measured_directly"));
    const json_t *value = tensor_named(result, "blk.0.time_mix_value.weight");
    assert_true(json_is_true(result_get(value, "measured_directly")));
    assert_string_equal(snug_result_string(value, "chosen_by"), "cost");
    assert_beats_stock_in_llama(test, 64);

    /* Its sensitivity is what a file with that tensor alone at Q4_0 loses, on other text. */
    double alone = snug_result_number(fit(test, "--recipe 'blk.0.time_mix_value=q4_0 .*=f32'"), "held_out.kld.mean");
    assert_near(log(snug_result_number(value, "sensitivity") / alone), 0, log(1.6));
    const char *shown = run_ok(test, "snug fit m.gguf --bpw 16 --dry-run " SHORT).out;
    assert_contains(shown, "# Gradients stop at the op GATED_LINEAR_ATTN");
    assert_contains(shown, "# Measured one at a time, since no gradient reaches them: ");
}

static void changed_routing_is_counted(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){"qwen3moe", .width = 64, .experts = 8});
    /* Nothing that these feed has a router after it. */
    json_t *late = fit(test, "--recipe 'blk.1.ffn_.*_exps=q4_0 .*=f32'");
    assert_near(snug_result_number(late, "experts.routing_changed"), 0, 0);
    /* These feed the second router alone. */
    double early = snug_result_number(fit(test, "--recipe 'blk.0.ffn_.*_exps=q4_0 .*=f32'"), "experts.routing_changed");
    double coarse = snug_result_number(fit(test, "--recipe '.*=q4_0'"), "experts.routing_changed");
    double fine = snug_result_number(fit(test, "--recipe '.*=q8_0'"), "experts.routing_changed");
    assert_true(early > 0 && early < coarse && coarse < 0.5 && fine < coarse / 3);
    assert_contains(run_ok(test, "snug fit m.gguf -o out.gguf --recipe '.*=q4_0' " SHORT).out,
                    pool_format(&test->memory, "routing changed   %.2f%%", 100 * coarse));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_family_beats_a_preset_of_its_size),
        TEST(the_latest_families_fit_and_talk),
        TEST(an_mxfp4_source_keeps_its_bits),
        TEST(tensors_behind_an_op_without_a_rule_are_measured),
        TEST(changed_routing_is_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
