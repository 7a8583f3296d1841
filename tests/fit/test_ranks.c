/* `fit` on real ranks. To lose one at a chosen point, this program runs the job itself, under mpiexec. */
#include "base/result.h"
#include "support/ranks.h"
#include "support/tiny_model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIT "snug fit m.gguf --json --force --types q4_0,q5_1,q8_0 "
#define SHORT "--tokens 640 --row-length 64 --held-out-tokens 640 "

/* Megabytes for calibration in one stage, and in several. The second is too little for a proof, so it means a dry run.
 */
enum { ROOMY = 1000, TIGHT = 48 };

static void write_model(fixture *test, tiny_model_options options) {
    require_mpi(test);
    tiny_model_write(test, "m.gguf", options);
}

static json_t *fit(fixture *test, const char *launcher, const char *words) {
    json_t *result = printed_json(test, run_ok(test, "%s " FIT "%s", launcher, words));
    assert_int_equal(snug_result_number(result, "ranks") > 1, *launcher != 0);
    return result;
}

static void assert_ratio_near_one(const json_t *first, const json_t *second, const char *key, double tolerance) {
    assert_near(snug_result_number(first, key) / snug_result_number(second, key), 1, tolerance);
}

/* A rank's sums that were lost or counted twice would move these by tens of percent. */
static void assert_same_sensitivities(const json_t *first, const json_t *second, double tolerance) {
    const json_t *ours = result_get(first, "tensors"), *theirs = result_get(second, "tensors");
    int compared = 0;
    for (size_t i = 0; i < json_array_size(ours); i++) {
        if (snug_result_number(json_array_get(ours, i), "sensitivity") > 0) {
            assert_ratio_near_one(json_array_get(ours, i), json_array_get(theirs, i), "sensitivity", tolerance);
            compared++;
        }
    }
    assert_true(compared >= 8);
}

static void ranks_that_share_no_disk_make_as_good_a_file(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){"qwen3moe", .width = 64});
    make_hosts(test, 3, "m.gguf");
    json_t *alone = fit(test, "", SHORT "--bpw 6 -o out.gguf");
    json_t *split = fit(test, MPIEXEC_TCP "3 " APART, SHORT "--bpw 6 -o out.gguf");
    assert_same_sensitivities(alone, split, 0.02);
    assert_ratio_near_one(alone, split, "held_out.kld.mean", 0.1);
    assert_ratio_near_one(alone, split, "experts.median_tokens", 0);
    assert_ratio_near_one(alone, split, "experts.routing_changed", 0.25);
    assert_string_equal(run_ok(test, "find host* -type f ! -name m.gguf; find host*/snug/work -mindepth 1").out,
                        "host0/out.gguf\n");
}

/* With the same curvature, nothing that is split may change a bit. */
static void pricing_rounding_and_proof_are_exact(void **state) {
    static const char *const JOBS[] = {SHORT "--work work --bpw 5.5,7 --memory 1GB",
                                       "--work work --tokens 640 --row-length 64 --held-out-tokens 2k --max-kld 0.03",
                                       "--imatrix m.imatrix --held-out-tokens 128 --bpw 6 --split-max-size 100kB"};
    static const char *const KEYS[] = {"output", "tensors", "held_out", "other_files", "search", "verdict"};
    fixture *test = *state;
    write_model(test, (tiny_model_options){.width = 64});
    run_ok(test, "snug imatrix make m.gguf -o m.imatrix --tokens 256 -c 128");
    for (size_t i = 0; i < COUNT_OF(JOBS); i++) {
        json_t *split = fit(test, MPIEXEC "2", JOBS[i]), *alone = fit(test, "", JOBS[i]);
        for (size_t k = 0; k < COUNT_OF(KEYS); k++)
            if (result_get(alone, KEYS[k]) && !json_equal(result_get(alone, KEYS[k]), result_get(split, KEYS[k])))
                fail_msg("%s differs with %s", KEYS[k], JOBS[i]);
    }
    assert_string_equal(run_ok(test, "find work -mindepth 2 ! -name 'site-*'").out, "");
    assert_refused(run(test, MPIEXEC "2 " FIT "--bpw 6 --tokens 128 --row-length 128"),
                   "2 ranks need a calibration row each, and there are 1");
}

static void tensors_without_gradients_are_probed_by_their_owners(void **state) {
    fixture *test = *state;
    write_model(test, (tiny_model_options){"rwkv6qwen2", .width = 64});
    make_hosts(test, 2, "m.gguf");
    const char *words = "--tokens 256 --row-length 64 --ram 4GB -c 256 --dry-run";
    json_t *split = fit(test, MPIEXEC "2 " APART, words);
    const json_t *tensors = result_get(split, "tensors");
    int probed = 0;
    for (size_t i = 0; i < json_array_size(tensors); i++)
        probed += json_is_true(result_get(json_array_get(tensors, i), "measured_directly"));
    assert_true(probed > 1);
    assert_same_sensitivities(fit(test, "", words), split, 0.1);
}

/* The word is the megabytes of rank 0. The memory is not a cap on the process, whose size varies with the build. */
static snug_result *fit_as_rank(snug_context *context, char **words) {
    uint64_t megabytes = strtoull(words[0], NULL, 10);
    context->memory = (context->settings.team->rank == 0 ? megabytes : ROOMY) << 20;
    snug_fit_options options = {"m.gguf",
                                "out.gguf",
                                .bits_per_weight = "6",
                                .types = "q4_0,q5_1,q8_0",
                                .calibration = {.tokens = 512, .row_length = 128, .checkpoint_seconds = 1e-9},
                                .held_out_tokens = 512,
                                .dry_run = megabytes == TIGHT};
    return snug_fit(context, &options);
}

static outcome job(fixture *test, int ranks, const char *fate, int megabytes) {
    outcome ran = run(test, MPIEXEC "%d /proc/%d/exe %s %d", ranks, getpid(), fate, megabytes);
    assert_true(ran.status != 0 && ran.status != 124);
    run_ok(test, "test ! -e out.gguf");
    return ran;
}

/* Every rank gets the result. */
static const char *finish(fixture *test, int ranks) {
    const char *log = run_ok(test, MPIEXEC "%d /proc/%d/exe -1 - - 0 %d", ranks, getpid(), ROOMY).out;
    assert_int_equal(count_occurrences(log, run_ok(test, "echo result $(sha256sum < out.gguf | cut -c-64)").out),
                     ranks);
    assert_string_equal(run_ok(test, "find snug/work -mindepth 1; find . -name '*partial'").out, "");
    return log;
}

static void make_expected(fixture *test, tiny_model_options options) {
    write_model(test, options);
    finish(test, 2);
    run_ok(test, "mv out.gguf expected.gguf");
}

static void the_job_goes_on_wherever_a_rank_died(void **state) {
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.width = 64, .untied = true});
    job(test, 2, "1 dies calibrating 0.5", ROOMY);
    job(test, 2, "0 dies rounding 0.6", ROOMY);
    assert_null(strstr(finish(test, 2), "\npricing"));
    run_ok(test, "cmp out.gguf expected.gguf && rm out.gguf");

    /* Another number of ranks takes up the curvature, and the tensors that an absent rank had rounded. */
    job(test, 2, "1 dies rounding 1", ROOMY);
    outcome alone = job(test, 1, "0 dies 'scoring held-out text' 0", ROOMY);
    const char *resumed = strstr(alone.out, "\nrounding ");
    assert_true(!resumed || strtod(resumed + strlen("\nrounding "), NULL) > 0.3);
    assert_contains(finish(test, 3), "Using the curvature");
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void calibration_in_stages_goes_on_too(void **state) {
    fixture *test = *state;
    make_expected(test, (tiny_model_options){.layers = 20, .width = 64});
    assert_null(strstr(job(test, 2, "0 dies calibrating 0.6", TIGHT).out, "activations 0 "));
    /* Rank 1 then starts again in one stage, while rank 0 goes on in several. */
    run_ok(test, "rm snug/work/*/rank-1-of-2/checkpoint");
    const char *log = finish(test, 2);
    assert_contains(log, "from a checkpoint");
    assert_true(strtod(strstr(log, "\ncalibrating ") + strlen("\ncalibrating "), NULL) >= 0.6);
    run_ok(test, "cmp out.gguf expected.gguf");
}

static void a_failure_on_any_rank_reaches_all(void **state) {
    static const struct {
        const char *fate, *error;
    } CASES[] = {{"1 fails calibrating 0", "error rank 1: interrupted\n"},
                 {"0 fails 'scoring held-out text' 0", "error interrupted\n"}};
    fixture *test = *state;
    write_model(test, (tiny_model_options){.width = 64});
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        outcome ran = job(test, 2, CASES[i].fate, ROOMY);
        assert_int_equal(ran.status, SNUG_ERROR);
        assert_int_equal(count_occurrences(ran.err, CASES[i].error), 2);
    }
    assert_string_equal(run_ok(test, "find . -name '.out.gguf*'").out, "");
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        TEST(ranks_that_share_no_disk_make_as_good_a_file),
        TEST(pricing_rounding_and_proof_are_exact),
        TEST(tensors_without_gradients_are_probed_by_their_owners),
        TEST(the_job_goes_on_wherever_a_rank_died),
        TEST(calibration_in_stages_goes_on_too),
        TEST(a_failure_on_any_rank_reaches_all),
    };
    return count > 1 ? run_as_rank(words + 1, fit_as_rank) : cmocka_run_group_tests(tests, NULL, NULL);
}
