/* --device, as a user types it, against the same commands on the CPU. */
#include "base/random.h"
#include "measure/score.h"
#include "support/gate_support.h"
#include "support/measured.h"
#include "support/tiny_model.h"
#include "support/vulkan.h"

#include <math.h>
#include <string.h>

#define ROWS "--text text.jsonl -c 32 --tokens 256"
#define FIT "snug fit m.gguf --bpw 7 --types q4_0,q5_1,q8_0 --tokens 256 --row-length 64 --held-out-tokens 256 --json "

static void write_files(fixture *test, const char *architecture) {
    require_vulkan(test);
    tiny_model_options options = {architecture, .width = 64, .type = GGML_TYPE_BF16};
    tiny_model_write(test, "m.gguf", options);
    options.type = GGML_TYPE_Q4_0;
    tiny_model_write(test, "q4.gguf", options);
    measured_write_text(test, "text.jsonl", 12, 1);
}

static void assert_ran_on(const json_t *result, const char *device) {
    assert_string_equal(snug_result_string(result, "settings.device"), device);
    assert_int_equal(snug_result_number(result, "device.operations") > 1e6, strcmp(device, "cpu") != 0);
}

static void figures_are_those_of_the_cpu(void **state) {
    fixture *test = *state;
    write_files(test, "llama");
    json_t *on_cpu = measured_compare(test, "m.gguf q4.gguf --activations float --device cpu " ROWS);
    double expected = snug_result_number(on_cpu, "candidates.0.kld.mean");
    assert_ran_on(on_cpu, "cpu");
    assert_ran_on(printed_json(test, run_ok(test, "snug capture m.gguf -o m.ref --device Vulkan0 --json " ROWS)),
                  "Vulkan0");
    json_t *result = measured_compare(test, "m.ref q4.gguf --activations float --device Vulkan0 --device-memory 4MB");
    assert_ran_on(result, "Vulkan0");
    assert_near(snug_result_number(result, "candidates.0.kld.mean"), expected, 1e-5 * expected);
    assert_true(snug_result_number(result, "device.peak_bytes") <= 4e6);
    assert_near(measured_kld(test, "m.ref m.gguf --device cpu"), 0, 1e-7);

    /* Rounding to 8 bits turns a last bit into a whole step now and then. */
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 1e-9}}");
    expected = measured_kld(test, "m.gguf q4.gguf --device none " ROWS);
    result = run_for_verdict(test, "FAIL", "gate m.gguf q4.gguf --rule rule.json --device Vulkan0 " ROWS);
    assert_ran_on(result, "Vulkan0");
    assert_near(snug_result_number(result, "statistics.kld.mean"), expected, 0.01 * expected);
    result = printed_json(test, run_ok(test, "snug imatrix make m.gguf -o m.imatrix --tokens 64 --row-length 32 "
                                             "--device Vulkan0 --json"));
    assert_ran_on(result, "Vulkan0");
}

/* Each trial puts other weights in the same places, the head's too. */
static void bisect_finds_a_damaged_tensor(void **state) {
    fixture *test = *state;
    require_vulkan(test);
    tiny_model_options options = {.width = 64, .layers = 1, .untied = true};
    tiny_model_write(test, "m.gguf", options);
    options.type = GGML_TYPE_Q8_0;
    tiny_model_write(test, "q8.gguf", options);
    damage_rows(test, "q8.gguf", "output.weight", 0, 0);
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.01}}");
    json_t *result = run_for_verdict(
        test, "PASS", "bisect m.gguf q8.gguf --rule rule.json -o fixed.gguf -c 32 --tokens 256 --device Vulkan0");
    assert_ran_on(result, "Vulkan0");
    assert_int_equal(json_array_size(result_get(result, "chosen.tensors")), 1);
    assert_string_equal(snug_result_string(result, "chosen.tensors.0"), "output.weight");
}

static void stop_halfway(void *context, const char *phase, double fraction) {
    if (strcmp(phase, "calibrating") == 0 && fraction >= 0.5)
        snug_cancel(context);
}

static void a_fit_is_as_good_and_resumes_to_the_same_bytes(void **state) {
    fixture *test = *state;
    write_files(test, "granitemoe");
    run_ok(test, FIT "-o cpu.gguf --work work --device cpu");
    json_t *result = printed_json(test, run_ok(test, FIT "-o gpu.gguf --work work --device Vulkan0"));
    assert_ran_on(result, "Vulkan0");
    assert_true(snug_result_number(result, "device.moved_bytes.sums") > 0);
    assert_string_equal(run_ok(test, "ls work | wc -l").out, "2\n");
    /* On a fit's own few tokens, one changed route would decide. */
    double expected = measured_kld(test, "m.gguf cpu.gguf --device cpu -c 64 --tokens 4096");
    assert_near(measured_kld(test, "m.gguf gpu.gguf --device cpu -c 64 --tokens 4096"), expected, 0.2 * expected);

    snug_settings settings = {.threads = 1, .progress = stop_halfway, .user = test->context, .device = "Vulkan0"};
    snug_fit_options options = {"m.gguf", "again.gguf", .bits_per_weight = "7",
                                .calibration = {.tokens = 256, .row_length = 64, .checkpoint_seconds = 1e-9}};
    assert_fails(test, snug_configure(test->context, &settings) && snug_fit(test->context, &options), "interrupted");
    assert_contains(run_ok(test, FIT "-o again.gguf --device Vulkan0").err, "from a checkpoint");
    run_ok(test, "cmp gpu.gguf again.gguf");
}

static void names_are_checked_and_a_machine_shares_them(void **state) {
    fixture *test = *state;
    write_files(test, "llama");
    assert_refused(run(test, "snug compare m.gguf q4.gguf --device CUDA9 " ROWS),
                   "no device called 'CUDA9'; it has cpu, Vulkan0 (");
    assert_refused(run(test, FIT "--device Vulkan0 --device-memory 1KB"), "raise --device-memory");
    static const char MACHINE[] = "snug fit m.gguf -c 256 --ram 2GB --tokens 64 --row-length 64 --types q8_0 "
                                  "--held-out-tokens 64 -o out.gguf --force --json";
    json_t *result = printed_json(test, run_ok(test, "%s --device none", MACHINE));
    assert_contains(snug_result_string(result, "ledger.command"), "--device none");
    result = printed_json(test, run_ok(test, "%s --device cpu --vram 8GB -dev CUDA7", MACHINE));
    assert_contains(snug_result_string(result, "ledger.command"), "--device CUDA7");
    assert_ran_on(result, "cpu");
}

static float *random_floats(fixture *test, int64_t count, uint64_t seed) {
    float *values = POOL_ARRAY(&test->memory, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)random_uniform(&seed) - 0.5F;
    return values;
}

/* A device takes several chunks of the vocabulary at once, and a tiny model has not even one. */
static void a_large_head_scores_as_on_the_cpu(void **state) {
    enum { WIDTH = 64, VOCABULARY = 7001, LENGTH = 9 };
    fixture *test = *state;
    token_row row = {(int32_t[LENGTH]){0, 767, 768, 3000, 6143, 6144, 6912, 7000, 5}, LENGTH};
    panel rows;
    assert_ok(test, panel_from_rows(test->context, &row, &(row_label){.id = "r", .domain = "d", .document = "d"}, 1,
                                    VOCABULARY, NULL, &rows));
    model_head head = {{"head",
                        tensor_type_of(GGML_TYPE_F32),
                        2,
                        {WIDTH, VOCABULARY, 1, 1},
                        .data = (uint8_t *)random_floats(test, WIDTH * VOCABULARY, 1)},
                       .scale = 4};
    float *hidden[2] = {random_floats(test, LENGTH * WIDTH, 2), random_floats(test, LENGTH * WIDTH, 3)};
    scores scored[2];
    assert_ok(test, snug_configure(test->context, &(snug_settings){.device = "cpu"}));
    for (int on_device = 0; on_device < 2; on_device++) {
        if (on_device)
            use_vulkan(test, 0);
        side *reference = side_from_hidden(test->context, "a", head, hidden, &rows),
             *candidate = side_from_hidden(test->context, "b", head, hidden + 1, &rows);
        assert_ok(test, score_sides(&test->memory, &(score_request){.rows = &rows}, reference, &candidate, 1,
                                    &scored[on_device]));
        side_close(reference);
        side_close(candidate);
    }
    /* Each side's head goes up in one, and is multiplied in two. */
    assert_near(snug_result_number(device_report(test), "device.trips"), 6, 0);
    for (int i = 0; i < LENGTH - 1; i++) {
        const position_score *expected = &scored[0].rows->positions[i], *got = &scored[1].rows->positions[i];
        assert_near(got->kld, expected->kld, 2e-5);
        assert_near(got->candidate_nll, expected->candidate_nll, 2e-5);
        assert_int_equal(got->candidate_top, expected->candidate_top);
    }
    panel_free(&rows);
}

int main(void) {
    show_vulkan();
    const struct CMUnitTest tests[] = {
        TEST(figures_are_those_of_the_cpu),
        TEST(bisect_finds_a_damaged_tensor),
        TEST(a_fit_is_as_good_and_resumes_to_the_same_bytes),
        TEST(names_are_checked_and_a_machine_shares_them),
        TEST(a_large_head_scores_as_on_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
