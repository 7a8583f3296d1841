/* fit --speed, and the rates that every fit predicts. */
#include "base/result.h"
#include "support/tiny_model.h"

#include <ggml.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FIT "snug fit m.gguf --work work --tokens 256 --row-length 64 --dry-run --speed-on avx512 "
#define TYPES "--types q2_k,iq4_xs,iq4_nl,q4_k,q5_k,q6_k "

static double least_share(const json_t *result) {
    const json_t *shares = result_get(result, "speed.shares.avx512");
    return fmin(snug_result_number(shares, "memory_bound"),
                fmin(snug_result_number(shares, "prompt"), snug_result_number(shares, "generation")));
}

static void a_share_is_kept_or_refused_with_the_most_that_can_be(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.type = GGML_TYPE_BF16, .layers = 3});
    outcome refused = run(test, FIT TYPES "--like Q4_K_M --speed 3");
    assert_refused(refused, "keeps 3 of Q4_K_M's prompt and generation rates on avx512");
    assert_null(strstr(refused.err, "calibrating"));
    double most = strtod(strstr(refused.err, "kept is --speed") + strlen("kept is --speed"), NULL);
    assert_true(most > 1);
    assert_refused(run(test, FIT TYPES "--like Q4_K_M --speed %.2f", most + 0.01), "the most that can be kept");

    json_t *looser = printed_json(test, run_ok(test, FIT TYPES "--like Q4_K_M --json"));
    assert_true(json_is_null(result_get(looser, "speed.asked")));
    const double shares[] = {0.97, most};
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        json_t *result = printed_json(test, run_ok(test, FIT TYPES "--like Q4_K_M --speed %.2f --json", shares[i]));
        assert_string_equal(snug_result_string(result, "speed.preset"), "Q4_K_M");
        assert_true(least_share(looser) < shares[i] && least_share(result) >= shares[i]);
        assert_true(snug_result_number(result, "output.bytes") <= snug_result_number(result, "output.target_bytes"));
        assert_true(snug_result_number(result, "predicted_kld") > snug_result_number(looser, "predicted_kld"));
        looser = result;
    }
}

/* With rows of 96, llama-quantize falls back on wider types, so a preset is far larger than is usual. */
static void the_peer_is_the_preset_of_the_nearest_real_size(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.type = GGML_TYPE_BF16, .width = 96});
    run_ok(test, "llama-quantize m.gguf q.gguf Q4_K_M 1");
    outcome ran = run_ok(test, FIT "--like q.gguf");
    assert_contains(ran.out, "# Predicted rates on a CPU with avx512, as shares of Q4_K_M's: ");
}

static void a_machine_gets_tokens_a_second(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.type = GGML_TYPE_BF16, .width = 64});
    json_t *result =
        printed_json(test, run_ok(test, FIT "--ram 2GB -c 256 --types q4_0,q5_1,q8_0 --speed 1.02 -t 1 --json"));
    assert_true(least_share(result) >= 1.02);
    assert_near(snug_result_number(result, "speed.this_machine.threads"), 1, 0);
    assert_true(snug_result_number(result, "speed.this_machine.generation") > 0);
    assert_true(snug_result_number(result, "speed.this_machine.prompt") > 0);
    assert_refused(run(test, FIT "--ram 2GB --vram 8GB -dev CUDA7 -c 256 --speed 0.9"), "every weight on a GPU");
    assert_refused(run(test, FIT "--bpw 5 --speed 90"), "such as 0.9, not 90");
    assert_refused(run(test, "snug fit m.gguf --max-kld 0.1 --speed 0.9"), "--speed needs a size or a machine");
    assert_refused(run(test, "snug fit m.gguf --bpw 5 --speed-on sse"), "avx2, avx512 or arm");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_share_is_kept_or_refused_with_the_most_that_can_be),
        TEST(the_peer_is_the_preset_of_the_nearest_real_size),
        TEST(a_machine_gets_tokens_a_second),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
