/* snug bench MODEL. */
#include "speed/other_load.h"
#include "support/tiny_model.h"

#include <math.h>
#include <string.h>

static void the_table_is_llama_sweep_benchs(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    const char *table = run_ok(test, "snug bench m.gguf -c 256 -ub 64 -t 1 -dev none").out;
    assert_contains(table, "|    PP |     TG |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |\n");
    assert_contains(table, "|    64 |     16 |      0 |");
    assert_contains(table, "|    64 |     16 |    192 |");
    assert_null(strstr(table, "    256 |"));
    assert_contains(table, "the first call");
}

static void every_kind_of_cache_steps_back_from_generated_tokens(void **state) {
    fixture *test = *state;
    static const char *const ARCHITECTURES[] = {"granitemoe", "gemma3", "deepseek2", "qwen35", "granitehybrid"};
    for (size_t i = 0; i < COUNT_OF(ARCHITECTURES); i++) {
        tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = ARCHITECTURES[i]});
        json_t *result =
            printed_json(test, run_ok(test, "snug bench m.gguf -c 64 -ub 16 -n 20 --rounds 2 -t 1 -dev none --json"));
        const json_t *row = result_get(result, "sides.0.rows.2");
        assert_int_equal(json_array_size(result_get(result, "sides.0.rows")), 3);
        assert_near(snug_result_number(row, "decode_rate") * snug_result_number(row, "decode_seconds"), 20, 1e-6);
        assert_near(snug_result_number(row, "prefill_rate") * snug_result_number(row, "prefill_seconds"), 16, 1e-6);
    }
}

static void two_sides_alternate_over_the_same_rows(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "a.gguf", (tiny_model_options){.width = 64});
    tiny_model_write(test, "b.gguf", (tiny_model_options){.width = 64, .layers = 3});
    json_t *result = printed_json(test, run_ok(test, "snug bench a.gguf b.gguf -c 32 -t 1 -dev none --json"));
    assert_string_equal(snug_result_string(result, "ratio.order"), "ABBAABBA");
    assert_string_equal(snug_result_string(result, "sides.1.sha256"), snug_result_string(result, "inputs.1.sha256"));
    assert_true(snug_result_number(result, "ratio.decode.ci95.0") < snug_result_number(result, "ratio.decode.value"));

    static const char SETTINGS[] = "snug bench a.gguf -c 64 -ub 32 -t 1 -dev none --versus '-b 8 -ctk q8_0 -t 2'";
    result = printed_json(test, run_ok(test, "%s --rounds 2 --json", SETTINGS));
    assert_string_equal(snug_result_string(result, "ratio.order"), "ABBA");
    assert_int_equal(json_array_size(json_object_get(result, "differences")), 3);
    assert_near(snug_result_number(result, "sides.1.threads"), 2, 0);
    assert_near(snug_result_number(result, "sides.1.settings.context_length"), 64, 0);
    assert_near(snug_result_number(result, "sides.1.rows.1.depth"), 32, 0);
    const char *shown = run_ok(test, "%s --rounds 2", SETTINGS).out;
    assert_contains(shown, "B: a.gguf, 2 threads, on the CPU, batch 8, cache_type_k q8_0\n");
    assert_contains(shown, "B's rate over A's");
}

/* Logarithms of -1, 0 and 1 about 2 have a standard error of 1/√3; of twelve at ±1, 1/√11. */
static void the_interval_is_students(void **state) {
    (void)state;
    json_t *ratio = ratio_with_interval((double[]){2 / M_E, 2, 2 * M_E}, 3);
    assert_near(snug_result_number(ratio, "value"), 2, 1e-12);
    assert_near(log(snug_result_number(ratio, "ci95.1") / 2), 4.303 / sqrt(3), 1e-3);
    json_decref(ratio);
    double many[12];
    for (size_t i = 0; i < COUNT_OF(many); i++)
        many[i] = i % 2 ? M_E : 1 / M_E;
    ratio = ratio_with_interval(many, COUNT_OF(many));
    assert_near(log(snug_result_number(ratio, "ci95.0")), -2.201 / sqrt(11), 1e-3);
    json_decref(ratio);
}

static void other_programs_make_a_floor(void **state) {
    const processor_clocks zero = {0};
    assert_int_equal(other_load_between(zero, (processor_clocks){1, 2, 2.1, 5.9}, 2), LOAD_QUIET);
    assert_int_equal(other_load_between(zero, (processor_clocks){1, 2, 2.5, 5.5}, 2), LOAD_FLOOR);
    assert_int_equal(other_load_between(zero, (processor_clocks){0.02, 0.04, 0.06, 0.1}, 2), LOAD_UNKNOWN);
    assert_int_equal(other_load_between(zero, (processor_clocks){1, 2, 0, 0}, 2), LOAD_UNKNOWN);

    processor_clocks start = processor_clocks_now();
    run(*state, "timeout 0.5 yes >/dev/null");
    assert_int_equal(other_load_between(start, processor_clocks_now(), 1),
                     start.machine_busy > 0 ? LOAD_FLOOR : LOAD_UNKNOWN);
}

static void what_cannot_be_measured_is_refused(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    static const char *const CASES[][2] = {
        {"absent.gguf", "absent.gguf"},
        {"m.gguf m.gguf m.gguf", "two models at most"},
        {"m.gguf m.gguf --rounds 1", "--rounds 2 or more"},
        {"m.gguf --rounds 9999", "--rounds must lie between"},
        {"m.gguf --versus '-ctk q9'", "--cache-type-k takes"},
        {"m.gguf --versus --json", "do not change what is timed"},
        {"m.gguf --versus --ctk", "has no flag --ctk"},
        {"m.gguf --versus '--cpu scalar'", "do not change what is timed"},
        {"m.gguf --versus --no-repack --rounds 1", "--rounds 2 or more"},
        {"m.gguf -c 64 -n 65", "does not fit a context"},
        {"m.gguf -np 4", "give bench its address"},
        {"m.gguf --vram 8GB", "measures this machine"},
        {"m.gguf --streams 2", "are for a server"},
        {"m.gguf http://127.0.0.1:1", "measured alone"},
        {"http://127.0.0.1:1 -c 512", "flags that it was started with"},
        {"http://127.0.0.1:1 --key-variable SNUG_UNSET", "is not set"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(run(test, "snug bench %s", CASES[i][0]), CASES[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_table_is_llama_sweep_benchs),
        TEST(every_kind_of_cache_steps_back_from_generated_tokens),
        TEST(two_sides_alternate_over_the_same_rows),
        TEST(the_interval_is_students),
        TEST(other_programs_make_a_floor),
        TEST(what_cannot_be_measured_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
