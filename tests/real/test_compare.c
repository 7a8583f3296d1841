/* A real model's capture, and stock llama-perplexity's verdict on one of its presets. */
#include "engine/serving.h"
#include "support/measured.h"
#include "support/real_model.h"

#define PROSE SOURCE_FOLDER "/data/held-out/prose"
#define TEXT PROSE "/piano-movers.txt"

static void a_capture_is_small_and_exact(void **state) {
    fixture *test = *state;
    const char *model = real_model_path(test);
    json_t *written = printed_json(
        test, run_ok(test, "snug capture '%s' --text '" TEXT "' -c 128 --tokens 256 -o ref --json", model));
    assert_near(snug_result_number(written, "output.bytes_per_position"), 4 * 576, 0);
    json_t *result = measured_compare(test, pool_format(&test->memory, "ref '%s'", model));
    assert_near(snug_result_number(result, "candidates.0.kld.max"), 0, 0);
    assert_true(snug_result_number(result, "candidates.0.ppl.reference") < 100);
}

static void the_stock_tool_gives_the_same_figures(void **state) {
    fixture *test = *state;
    const char *preset = real_model_preset(test, "Q4_K_M");
    /* Which way each activation rounds is chance, and on 200 positions that alone moves the KLD by 3%. */
    run_ok(test, "cat '" PROSE "'/* > prose.txt");
    run_ok(test, "llama-perplexity -m '%s' -f prose.txt -c 128 --chunks 16 --kl-divergence-base base",
           real_model_path(test));
    stock_figures stock =
        measured_by_stock_tool(test, pool_format(&test->memory, "-m '%s' -c 128 --kl-divergence-base base", preset));
    double kld = stock.kld, top1 = stock.top1;
    /* The stock tool keeps activations in floats only where it has BLAS. */
    const char *sides =
        pool_format(&test->memory, "base '%s'%s", preset, engine_uses_blas() ? " --activations float" : "");
    json_t *engine = measured_compare(test, pool_format(&test->memory, "%s --engine", sides));
    assert_near(snug_result_number(engine, "candidates.0.kld.mean"), kld, 0.01 * kld);
    assert_near(snug_result_number(engine, "candidates.0.top1"), top1, 0.01 * top1);
    assert_near(measured_kld(test, sides), kld, 0.03 * kld);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_capture_is_small_and_exact), TEST(the_stock_tool_gives_the_same_figures)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
