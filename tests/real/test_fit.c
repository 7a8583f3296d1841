/* The README's first command, with fewer tokens, against a preset that is a little larger. */
#include "base/result.h"
#include "support/real_model.h"

static void from_a_name_to_a_file_that_beats_the_preset(void **state) {
    fixture *test = *state;
    const char *preset = real_model_preset(test, "Q4_0");
    json_t *result = printed_json(test, run_ok(test,
                                               "XDG_CACHE_HOME='%s' $(sed -n 's|^    build/\\(snug fit .*\\)|\\1|p' "
                                               "'%s/README.md' | head -n 1) --tokens 2k "
                                               "--held-out-tokens 512 --json",
                                               REAL_MODEL_CACHE, SOURCE_FOLDER));
    double bytes = snug_result_number(result, "output.bytes");
    assert_true(bytes <= 90e6 && bytes >= 0.995 * 90e6);
    assert_string_equal(snug_result_string(result, "model.hub_name"), REAL_MODEL_NAME);
    assert_string_equal(snug_result_string(result, "model.license"), "apache-2.0");
    json_t *theirs = printed_json(
        test, run_ok(test, "snug compare '%s' '%s' --tokens 512 --answers 0 --json", real_model_path(test), preset));
    assert_true(snug_result_number(result, "held_out.kld.mean") <
                0.45 * snug_result_number(theirs, "candidates.0.kld.mean"));
    assert_contains(run_ok(test, "llama-completion -m small.gguf -no-cnv --temp 0 -n 4 -c 256 "
                                 "-p 'The capital of France is' </dev/null")
                        .out,
                    "Paris");
}

/* The tracked figure. A change that moves it, for better or worse, records the new one here. */
static const double TRACKED_KLD = 0.0289;

static void fidelity_in_the_real_kernels_stays_within_five_percent(void **state) {
    fixture *test = *state;
    const char *model = real_model_path(test);
    run_ok(test, "snug fit '%s' --size 90MB --tokens 8k --held-out-tokens 128 --answers 0 -o small.gguf", model);
    run_ok(test, "snug panel build '%s' '" SOURCE_FOLDER "/data/held-out' --whole-chats --tokens 2k -o rows", model);
    run_ok(test, "snug capture '%s' --panel rows -o reference", model);
    json_t *result = printed_json(test, run_ok(test, "snug compare reference small.gguf --engine --json"));
    assert_contains(snug_result_string(result, "candidates.0.arithmetic"), "without BLAS");
    print_message("mean KLD %.5f\n", snug_result_number(result, "candidates.0.kld.mean"));
    assert_near(snug_result_number(result, "candidates.0.kld.mean"), TRACKED_KLD, 0.05 * TRACKED_KLD);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(from_a_name_to_a_file_that_beats_the_preset),
                                       TEST(fidelity_in_the_real_kernels_stays_within_five_percent)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
