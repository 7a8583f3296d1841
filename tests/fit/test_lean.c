/* `fit --keep little`, which must write the bytes of `--keep all`; and `fit --estimate`. */
#include "base/result.h"
#include "support/ranks.h"
#include "support/tiny_model.h"

#include <ggml.h>
#include <stdlib.h>
#include <string.h>

#define FIT "snug fit m.gguf --force --types q4_0,q5_1,q8_0 --tokens 256 --row-length 64 --held-out-tokens 128 "

static void assert_both_ways_agree(fixture *test, const char *launcher, const char *words) {
    run_ok(test, "rm -rf all little work; mkdir all little");
    run_ok(test, "%s " FIT "%s --keep all -o all/out.gguf", launcher, words);
    run_ok(test, "%s " FIT "%s --keep little -o little/out.gguf --work work", launcher, words);
    run_ok(test, "test -n \"$(ls all)\" && diff -r all little");
    /* Only the embedding's and the head's stay. */
    assert_string_equal(run_ok(test, "find work -name '*-input.gguf' | wc -l").out, "2\n");
}

/* With 4 experts each one's H is summed, and with 16 its tokens are kept. */
static void both_ways_write_the_same_bytes(void **state) {
    static const struct {
        tiny_model_options model;
        const char *words;
    } CASES[] = {
        {{"qwen3moe", .width = 32}, "--bpw 8"},
        {{"deepseek2", .width = 64, .experts = 16, .type = GGML_TYPE_BF16}, "--bpw 7,8"},
        {{.layers = 3, .width = 64}, "--bpw 6 --effort max"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        tiny_model_write(*state, "m.gguf", CASES[i].model);
        assert_both_ways_agree(*state, "", CASES[i].words);
    }
}

static void ranks_make_the_same_curvature_again(void **state) {
    fixture *test = *state;
    require_mpi(test);
    tiny_model_write(test, "m.gguf", (tiny_model_options){"qwen3moe", .width = 64, .experts = 16});
    assert_both_ways_agree(test, MPIEXEC "2", "--bpw 6.5 --effort max");
}

static void either_way_takes_up_the_other_ways_folder(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    run_ok(test, FIT "--bpw 6 --work work --keep little -o first.gguf");
    assert_contains(run_ok(test, FIT "--bpw 6 --work work --keep all -o second.gguf").err, "Using the curvature");
    assert_string_equal(run_ok(test, "cmp first.gguf second.gguf && ls work/*/*-input.gguf | wc -l").out, "10\n");
    assert_refused(run(test, FIT "--bpw 6 --keep some"), "--keep is all or little, not 'some'");
}

static json_t *estimate(fixture *test, const char *words) {
    return result_get(printed_json(test, run_ok(test, "snug fit m.gguf --estimate --json %s", words)), "estimate");
}

static void an_estimate_needs_only_the_header(void **state) {
    skip_under_sanitizer();
    fixture *test = *state;
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){.layers = 48, .width = 4096, .type = GGML_TYPE_BF16, .header_only = true});
    json_t *usual = estimate(test, "--bpw 4.5 --memory 100MB"),
           *whole = estimate(test, "--bpw 4.5 --memory 100MB --keep all");
    assert_string_equal(snug_result_string(usual, "keep"), "little");
    double source = snug_result_number(usual, "output_bytes") * 16 / 4.5;
    assert_true(snug_result_number(usual, "least_memory_bytes") > 100e6);
    assert_true(snug_result_number(usual, "least_memory_bytes") < source / 4);
    assert_true(snug_result_number(usual, "work_bytes") < snug_result_number(whole, "work_bytes") - 8e9);
    assert_contains(run_ok(test, "snug fit m.gguf --bpw 4.5 --estimate").out, "the least --memory that will do is ");
    assert_string_equal(run_ok(test, "find * -type f").out, "m.gguf\n");
}

static void a_wide_model_calibrates_on_more_tokens(void **state) {
    static const struct {
        int width;
        const char *words, *tokens;
    } CASES[] = {{2048, "", "32k"},
                 {6144, "", "48k"},
                 {6144, "--effort fast", "12k"},
                 {16384, "", "64k"},
                 {8192, "--effort max", "64k"},
                 {8192, "--effort max --calibration own.txt", "128k"}};
    fixture *test = *state;
    run_ok(test, "echo text > own.txt");
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        tiny_model_write(test, "m.gguf", (tiny_model_options){.width = CASES[i].width, .header_only = true});
        const char *tokens[] = {"", pool_format(&test->memory, "--tokens %s", CASES[i].tokens), "--tokens 40k"};
        double bytes[COUNT_OF(tokens)];
        for (size_t k = 0; k < COUNT_OF(tokens); k++) {
            const char *words = pool_format(&test->memory, "--bpw 4.5 --memory 1GB %s %s", CASES[i].words, tokens[k]);
            bytes[k] = snug_result_number(estimate(test, words), "work_bytes");
        }
        assert_true(bytes[0] == bytes[1] && bytes[0] != bytes[2]);
    }
}

/* The experts of its one block take more than the cap. */
static void the_least_memory_will_do_and_changes_no_byte(void **state) {
    skip_under_sanitizer();
    static const char WORDS[] = "--recipe '.*=q8_0' --tokens 128 --row-length 64 --held-out-tokens 64 --effort fast";
    fixture *test = *state;
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){"qwen3moe", .layers = 1, .experts = 256, .type = GGML_TYPE_F16});
    double least = snug_result_number(estimate(test, WORDS), "least_memory_bytes");
    outcome refused = run(test, "snug fit m.gguf %s -o no.gguf --memory %.0f", WORDS, 0.85 * least);
    assert_refused(refused, "raise --memory to ");
    assert_contains(refused.err, "Estimate: ");
    json_t *capped =
        printed_json(test, run_ok(test, "snug fit m.gguf %s -o capped.gguf --memory %.0f --json", WORDS, least));
    assert_true(snug_result_number(capped, "peak_memory_bytes") <= least);
    json_t *free = printed_json(test, run_ok(test, "snug fit m.gguf %s -o free.gguf --json", WORDS));
    assert_true(snug_result_number(free, "peak_memory_bytes") > least);
    assert_true(json_equal(result_get(capped, "output.sha256"), result_get(free, "output.sha256")));
    assert_true(json_equal(result_get(capped, "tensors"), result_get(free, "tensors")));
    assert_true(json_equal(result_get(capped, "held_out.kld"), result_get(free, "held_out.kld")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(both_ways_write_the_same_bytes),
        TEST(ranks_make_the_same_curvature_again),
        TEST(either_way_takes_up_the_other_ways_folder),
        TEST(an_estimate_needs_only_the_header),
        TEST(a_wide_model_calibrates_on_more_tokens),
        TEST(the_least_memory_will_do_and_changes_no_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
