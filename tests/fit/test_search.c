/* `snug fit --max-kld` and `--rule`, on a tiny model. */
#include "support/gate_support.h"
#include "support/tiny_model.h"

#include "base/file.h"

#include <math.h>

#define HELD_OUT SOURCE_FOLDER "/data/held-out"
#define FIT "fit exact.gguf -o small.gguf --force --work work --tokens 1024 --row-length 64 --held-out-tokens 3072 "

static void write_model(fixture *test) {
    tiny_model_write(test, "exact.gguf", (tiny_model_options){.width = 64});
}

static double output_bytes(const json_t *result) {
    return snug_result_number(result, "output.bytes");
}

/* The file is the smallest that the search saw pass. */
static void assert_smallest(const json_t *result) {
    const json_t *trials = json_object_get(result, "search");
    double least = INFINITY;
    for (size_t i = 0; i < json_array_size(trials); i++)
        if (snug_result_number(json_array_get(trials, i), "ratio_with_room") <= 1)
            least = fmin(least, snug_result_number(json_array_get(trials, i), "bytes"));
    assert_near(output_bytes(result), least, 0);
}

static void finds_the_smallest_file_within_a_bound(void **state) {
    fixture *test = *state;
    write_model(test);
    json_t *tight = run_for_verdict(test, "PASS", FIT "--max-kld 0.005");
    json_t *loose = run_for_verdict(test, "PASS", FIT "--max-kld 0.02 --held-out " HELD_OUT);
    assert_smallest(tight);
    assert_smallest(loose);
    assert_true(output_bytes(loose) < output_bytes(tight));
    double kld = snug_result_number(loose, "held_out.kld.mean");
    assert_true(kld > 0.01 && kld < 0.02);

    /* A gate knows the steering rows from the file, and finds the same figure on the others. */
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.02}}");
    json_t *gated = run_for_verdict(test, "PASS",
                                    "gate exact.gguf small.gguf --rule rule.json -c 64 --tokens 3072 --text " HELD_OUT);
    assert_string_equal(snug_result_string(gated, "rule.sha256"), snug_result_string(loose, "rule.sha256"));
    assert_near(snug_result_number(gated, "unseen.checks.0.value"), kld, 1e-6);

    json_t *smaller = printed_json(test, run_ok(test, "snug " FIT "--json --size %.0f", 0.88 * output_bytes(loose)));
    assert_true(snug_result_number(smaller, "held_out.kld.mean") > 0.02);
}

static void a_rule_on_point_values_leaves_only_a_fifth(void **state) {
    write_model(*state);
    write_string("point.json", "{\"bounds\": {\"kld.mean\": 0.02}, \"intervals\": false}");
    json_t *result = run_for_verdict(*state, "PASS", FIT "--rule point.json");
    assert_near(snug_result_number(result, "search.0.ratio_with_room"),
                1.2 * snug_result_number(result, "search.0.ratio"), 1e-9);
    assert_true(snug_result_number(result, "held_out.kld.mean") > 0.6 * 0.02);
}

static void follows_a_rule_that_says_only_yes_or_no(void **state) {
    write_model(*state);
    write_string("rule.json", "{\"bounds\": {\"flips\": 0}, \"near_tie\": 0.1}");
    json_t *result = printed_json(*state, run(*state, "snug " FIT "--rule rule.json --json"));
    assert_smallest(result);
    assert_true(output_bytes(result) < snug_result_number(result, "model.bytes") / 3);
}

static void a_bound_that_no_allowed_type_meets_fails(void **state) {
    write_model(*state);
    outcome ran = run(*state, "snug " FIT "--max-kld 0.0001 --types q4_0,q5_0");
    assert_int_equal(ran.status, 1);
    assert_contains(ran.out, "FAIL, on rows that the search never saw");
}

static void refuses_text_that_cannot_confirm(void **state) {
    write_model(*state);
    write_string("one.jsonl", "{\"text\": \"a single document\"}");
    write_string("rule.json", "{\"domains\": {\"rare\": {\"top1\": 0.5}}}");
    assert_refused(run(*state, "snug " FIT "--rule rule.json --held-out rare=one.jsonl --held-out " HELD_OUT "/code"),
                   "one half");
    assert_refused(run(*state, "snug fit exact.gguf --max-kld 0.02 --work work --calibration " HELD_OUT
                               "/prose --held-out " HELD_OUT "/prose"),
                   "text that also calibrates");
    assert_string_equal(run(*state, "ls -A work").out, "");
    assert_false(file_exists("small.gguf"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(finds_the_smallest_file_within_a_bound),  TEST(a_rule_on_point_values_leaves_only_a_fifth),
        TEST(follows_a_rule_that_says_only_yes_or_no), TEST(a_bound_that_no_allowed_type_meets_fails),
        TEST(refuses_text_that_cannot_confirm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
