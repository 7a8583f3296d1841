/* What `snug recipe check` finds. */
#include "base/result.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>

static json_t *check(fixture *test, const char *rules, const char *arguments) {
    write_string("r.txt", rules);
    outcome ran = run(test, "snug recipe check r.txt %s --json", arguments);
    json_t *result = printed_json(test, ran);
    assert_int_equal(ran.status, snug_result_status(result));
    return result;
}

/* As "2 slip, 5 duplicate", without the notes. */
static const char *summary(fixture *test, const json_t *result) {
    const char *all = "";
    const json_t *findings = result_get(result, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (strcmp(snug_result_string(finding, "severity"), "note") != 0)
            all = pool_format(&test->memory, "%s%s%.0f %s", all, *all ? ", " : "", snug_result_number(finding, "line"),
                              snug_result_string(finding, "kind"));
    }
    return all;
}

typedef struct {
    const char *rules, *findings, *message, *verdict;
} expectation;

static void expect(fixture *test, const expectation *cases, size_t count, const char *arguments) {
    for (const expectation *item = cases; item < cases + count; item++) {
        json_t *result = check(test, item->rules, arguments);
        assert_string_equal(summary(test, result), item->findings);
        assert_string_equal(snug_result_string(result, "verdict"), item->verdict);
        if (item->message)
            assert_contains(snug_result_string(result, "findings.0.message"), item->message);
    }
}

static void finds_mistakes_without_a_model(void **state) {
    static const expectation cases[] = {
        {"blk\\.([0-25-9]|1[0-9]|21)\\.ffn_up\\.weight=q8_0\nblk\\.\\d+\\.ffn_up=q4_k\n^output\\.weight$=q6_k\n.*=q5_"
         "k\n",
         "", NULL, "PASS"},
        {"attn_q=q4_k\nattn_q=q6_k\n", "2 duplicate", "line 1, whose Q4_K wins", "PASS"},
        {"blk\\..*\\.new_kind\\.weight=q4_k\nblk\\.(3|4)\\.new_kind\\.weight=q8_0\n", "2 shadowed",
         "line 1 takes blk.3.new_kind", "PASS"},
        {"blk\\.(21|25])\\.ffn_up=q4_k\n", "1 slip", "never matches layer 25", "PASS"},
        {"blk\\.[10-20]\\.ffn_up=q4_k\n", "1 slip", "not a range of numbers", "PASS"},
        {"blk\\.[1|12]\\.ffn_up=q4_k\n", "1 slip", "'|' in it is no operator", "PASS"},
        {"blk\\.1|2\\.ffn_up=q4_k\n", "1 slip", "splits the whole regex", "PASS"},
        {"blk\\.(1|2).*ffn_up=q4_k\n", "1 slip", "takes layer 10 along with layer 1", "PASS"},
        {"output\\.weight=q8_0\n", "1 slip", "also takes blk.0.attn_output.weight", "PASS"},
        {"attn_norm=q8_0\n", "1 protected", "a norm must not be quantized", "FAIL"},
        {"token_embd=iq2_xs\n", "1 type", "aborts on an embedding", "PASS"},
        {"token_embd=iq4_k_r4\n", "1 type", "interleaved", "FAIL"},
        {"blk\\.\\d{1,2}\\.ffn_up=iq4_k\n", "1 dialect", "splits rules at every comma", "FAIL"},
        {"(?<!attn_)output=q4_k\n", "1 dialect", "cannot read '(?<'", "FAIL"},
        {"attn\\Dq=q4_k\n", "1 dialect", "reads \\D as \\d", "FAIL"},
    };
    expect(*state, cases, COUNT_OF(cases), "");
}

static void finds_mistakes_on_a_header(void **state) {
    static const expectation cases[] = {
        {".*=q5_0\n", "", "must not be quantized", "PASS"},
        {"attn_q=q8_0\nffn_dwon_exps\\.weight=q8_0\n", "2 unmatched", "the nearest kind is ffn_down_exps", "PASS"},
        {"blk\\.(1|2)\\.attn_q=q8_0\n", "1 unmatched", "names layer 2", "PASS"},
        {"attn=q8_0\nattn_q=q4_0\n", "2 shadowed", NULL, "PASS"},
        {"attn_q=q4_k\n", "1 row-length", "96 long in blk.0.attn_q.weight and 1 more; llama-quantize writes Q5_0",
         "FAIL"},
        {"attn_q=iq5_k\n", "1 row-length", "writes Q6_0", "FAIL"},
        {"ffn_gate_inp=q8_0\n", "1 protected", "a router must not be quantized", "FAIL"},
        {"ffn_gate_inp=bf16\n", "1 protected", "as in the source", "PASS"},
        {"attn_q=i32\n", "1 type", "no type for weights", "FAIL"},
        {"ffn_up_exps=q4_0\n", "", "cannot fuse", "PASS"},
    };
    tiny_model_write(*state, "m.gguf",
                     (tiny_model_options){.architecture = "granitemoe", .width = 96, .header_only = true});
    expect(*state, cases, COUNT_OF(cases), "m.gguf");
}

static void strict_fails_on_warnings(void **state) {
    assert_string_equal(snug_result_string(check(*state, "a=q4_k\na=q4_k\n", "--strict"), "verdict"), "FAIL");
}

static void shows_which_rule_takes_what(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 5, .header_only = true});
    json_t *result = check(test, "blk\\.[0-24]\\.attn_q\\.=iq3_ks\n", "m.gguf --base q4_0");
    assert_string_equal(snug_result_string(result, "rules.0.tensors.3"), "blk.4.attn_q.weight");
    assert_near(snug_result_number(result, "rules.0.bytes"), 4 * 256 * (2 + 102), 0);
    assert_string_equal(snug_result_string(result, "base.type"), "Q4_0");
    assert_contains(run_ok(test, "snug recipe check r.txt m.gguf").out, "attn_q 0-2,4\n");
    assert_contains(run_ok(test, "cat r.txt | snug recipe check /dev/stdin m.gguf").out, "attn_q 0-2,4\n");
    assert_contains(run_ok(test, "snug recipe check 'attn_k=q4_K,attn_v=q6_K' m.gguf").out, "attn_v 0-4\n");
    assert_refused(run(test, "snug recipe check m.gguf r.txt"), "is a GGUF, not a recipe");
    assert_refused(run(test, "snug recipe check r.txt m.gguf --base q4_kk"), "did you mean Q4_K");
}

static void flags_for_the_embedding_and_head_size_as_llama_quantize_writes(void **state) {
    static const char *const FLAGS[] = {
        "--token-embedding-type q5_0 --tensor-type attn_v=q4_1 --output-tensor-type q5_1",
        "--tensor-type 'weight=q4_0' --output-tensor-type q4_1 --output-tensor-type \"q5_1\"",
        "--output-tensor-type q4_0",
        "--output-tensor-type q4_k",
        "--token-embedding-type q4_k",
        "--tensor-type token_embd=q4_k --tensor-type attn_q=q2_k",
        "--tensor-type attn_q=nvfp4",
    };
    fixture *test = *state;
    for (int untied = 0; untied < 2; untied++) {
        tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 96, .layers = 1, .untied = untied});
        for (size_t i = 0; i < COUNT_OF(FLAGS); i++) {
            json_t *result = check(test, FLAGS[i], "m.gguf");
            outcome made =
                run(test, "ulimit -c 0; llama-quantize %s m.gguf made.gguf q8_0 1 >&2 && wc -c <made.gguf", FLAGS[i]);
            if ((made.status != 0) != (result_get(result, "stops_at") != NULL))
                fail_msg("%s, untied %d: llama-quantize exits with %d", FLAGS[i], untied, made.status);
            if (made.status) {
                assert_null(result_get(result, "bytes"));
                assert_string_equal(snug_result_string(result, "verdict"), "FAIL");
                assert_refused(run(test, "snug recipe diff r.txt m.gguf"), "makes no file");
                continue;
            }
            assert_near(snug_result_number(result, "bytes"), strtod(made.out, NULL), 0);
            json_t *diff = printed_json(test, run_ok(test, "snug recipe diff r.txt made.gguf --model m.gguf --json"));
            assert_int_equal(json_array_size(result_get(diff, "changes")), 0);
        }
    }
    assert_refused(run(test, "echo --output-tensor-type >r.txt; snug recipe check r.txt"), "needs a type");
    assert_contains(run(test, "snug recipe check attn_q=q8_0 m.gguf --base nvfp4").out,
                    "No file: llama-quantize stops");
    assert_string_equal(summary(test, check(test, "attn_q=q8_0", "m.gguf --base nvfp4")), "0 row-length");
}

static void interleaved_types_are_sized_as_the_plain_ones_that_are_written(void **state) {
    /* ssm_alpha has 4 rows. */
    static const char *const CASES[][3] = {
        {"token_embd", "iq1_s_r4", "iq1_s"}, {"token_embd", "q8_k_r8", "q8_0"}, {"token_embd", "q4_0_4x8", "q4_0"},
        {"token_embd", "q8_kv_r8", "q8_kv"}, {"ssm_alpha", "q8_k_r16", "q8_0"}, {"ssm_alpha", "bf16_r16", "bf16"},
    };
    fixture *test = *state;
    tiny_model_write(
        test, "m.gguf",
        (tiny_model_options){
            .architecture = "qwen35", .state_size = 64, .inner_size = 256, .groups = 2, .header_only = true});
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        const char *asked = pool_format(&test->memory, "%s=%s", CASES[i][0], CASES[i][1]),
                   *plain = pool_format(&test->memory, "%s=%s", CASES[i][0], CASES[i][2]);
        json_t *result = check(test, asked, "m.gguf"), *expected = check(test, plain, "m.gguf --format custom-q");
        assert_contains(snug_result_string(result, "findings.0.message"), "llama-quantize writes");
        assert_true(json_equal(result_get(result, "tensors"), result_get(expected, "tensors")));
        assert_near(snug_result_number(result, "bytes"), snug_result_number(expected, "bytes"), 0);
    }
}

static void checks_a_published_recipe_within_its_page(void **state) {
    fixture *test = *state;
    json_t *result = printed_json(
        test, run_ok(test, "snug recipe check %s --json", shared_path(test, "seeds/dsv4-128gb-recipe.txt")));
    assert_int_equal(json_array_size(result_get(result, "rules")), 40);
    assert_string_equal(summary(test, result), "70 duplicate, 71 duplicate, 72 duplicate, 96 slip, 96 slip, 100 slip");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(finds_mistakes_without_a_model),
                                       TEST(finds_mistakes_on_a_header),
                                       TEST(strict_fails_on_warnings),
                                       TEST(shows_which_rule_takes_what),
                                       TEST(flags_for_the_embedding_and_head_size_as_llama_quantize_writes),
                                       TEST(interleaved_types_are_sized_as_the_plain_ones_that_are_written),
                                       TEST(checks_a_published_recipe_within_its_page)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
