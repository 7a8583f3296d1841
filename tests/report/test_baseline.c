/* Figures against a quantized model never pass for figures against the original. */
#include "base/result.h"
#include "format/provenance.h"
#include "report/baseline.h"
#include "support/measured.h"
#include "support/results.h"
#include "support/tiny_model.h"

#include <string.h>

#define QUICKLY "--tokens 256 --row-length 64 --held-out text.jsonl -t 1"

static void assert_says(const char *shown, const char *words) {
    assert_contains(shown, words);
    assert_null(strstr(shown, "the original"));
}

static void fit_says_that_its_source_is_quantized(void **state) {
    fixture *test = *state;
    measured_write_files(test, 4);
    run_ok(test, "llama-quantize --pure model.gguf small.gguf Q8_0 1");
    outcome fitted = run_ok(test, "snug fit small.gguf --bpw 6 -o a.gguf --json " QUICKLY " > fit.json");
    assert_says(fitted.err, "small.gguf is itself quantized");
    const json_t *result = result_in(test, "fit.json");
    assert_true(json_is_true(result_get(result, "inputs.0.quantized")));
    assert_says(run_ok(test, "snug fit small.gguf --bpw 6 -o b.gguf " QUICKLY).out, "Against the quantized source on");
    run_ok(test, "snug report fit.json -o page.html -o card.md -o plot.svg");
    assert_says(run_ok(test, "cat page.html").out, "diverges from the quantized source");
    assert_says(run_ok(test, "cat card.md").out, "diverges from the quantized source");
    assert_says(run_ok(test, "cat plot.svg").out, "against small.gguf (quantized)");
}

static void fit_refuses_a_bound_on_a_quantized_source(void **state) {
    fixture *test = *state;
    measured_write_files(test, 4);
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.02}}");
    assert_refused(run(test, "snug fit small.gguf --max-kld 0.01 -o a.gguf --work w"),
                   "so --max-kld would say nothing");
    assert_refused(run(test, "snug fit small.gguf --rule rule.json -o a.gguf --work w"), "Fit from the original's");
    run_ok(test, "test ! -e a.gguf && test ! -e w");
}

static void a_quantized_reference_is_named_so_even_once_captured(void **state) {
    fixture *test = *state;
    measured_write_files(test, 4);
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.5}}");
    assert_says(run_ok(test, "snug capture small.gguf --text text.jsonl -o small.ref").out, BASELINE_WARNING);
    assert_says(run_ok(test, "snug compare small.ref model.gguf").out, BASELINE_WARNING);
    assert_says(run(test, "snug gate small.gguf model.gguf --text text.jsonl --rule rule.json").out, BASELINE_WARNING);
    assert_string_equal(baseline_name(measured_compare(test, "small.ref model.gguf")), "the quantized reference");
    run_ok(test, "snug capture model.gguf --text text.jsonl -o model.ref");
    assert_string_equal(baseline_name(measured_compare(test, "model.ref small.gguf")), "the original");
}

static void only_experts_are_born_in_mxfp4(void **state) {
    fixture *test = *state;
    static const struct {
        const char *architecture;
        int type;
        bool quantized;
    } CASES[] = {{"gpt-oss", GGML_TYPE_MXFP4, false},
                 {"gpt-oss", GGML_TYPE_Q8_0, true},
                 {"llama", GGML_TYPE_MXFP4, true},
                 {"llama", GGML_TYPE_BF16, false}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        model_file model;
        tiny_model_write(test, "m.gguf",
                         (tiny_model_options){CASES[i].architecture, .width = 64, .type = CASES[i].type});
        assert_ok(test, model_open(test->context, "m.gguf", MODEL_HEADER_ONLY, &model));
        assert_int_equal(model_is_quantized(&model), CASES[i].quantized);
        model_close(&model);
    }
}

static void an_old_result_names_an_original_only_by_its_size(void **state) {
    fixture *test = *state;
    json_t *old = printed_json(test, run_ok(test, "cat '%s'/tests/report/released/0.1.0/fit.json", SOURCE_FOLDER));
    assert_string_equal(baseline_name(old), "the original");
    assert_ok(test, result_set(test->context, old, "model.bytes", json_incref(result_get(old, "model.parameters"))));
    assert_string_equal(baseline_name(old), "the source");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(fit_says_that_its_source_is_quantized),
        TEST(fit_refuses_a_bound_on_a_quantized_source),
        TEST(a_quantized_reference_is_named_so_even_once_captured),
        TEST(only_experts_are_born_in_mxfp4),
        TEST(an_old_result_names_an_original_only_by_its_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
