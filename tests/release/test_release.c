/* A whole release from one `fit`, as its publisher and a downloader meet it. */
#include "base/result.h"
#include "format/model_file.h"
#include "support/importance.h"
#include "support/loud_model.h"
#include "support/ranks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SHORT "--tokens 256 --row-length 64 --held-out-tokens 256 --work work"
#define FEW_TYPES "--types q4_0,q5_0,q8_0"

static void write_model(fixture *test) {
    tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = "granitemoe", .width = 64});
}

static void assert_baseline(fixture *test, const json_t *own, const json_t *baseline, const json_t *compared) {
    const char *name = snug_result_string(baseline, "name");
    assert_contains(run_ok(test, "sha256sum %s", name).out, snug_result_string(baseline, "sha256"));
    assert_near(snug_result_number(own, "output.target_bytes"), snug_result_number(compared, "bytes"), 0);
    assert_near(snug_result_number(baseline, "held_out.kld.mean") / snug_result_number(compared, "kld.mean"), 1, 1e-3);
    assert_true(json_is_true(result_get(baseline, "held_out.confirmed.agrees")));
}

/* Calibration works in 8 bits or 7, which also sends a token or two to another expert. */
static void assert_same_matrix(fixture *test, int tokens) {
    run_ok(test, "snug imatrix make m.gguf --tokens %d --row-length 64 -o apart.gguf", tokens);
    assert_near(compare_imatrices(test, "m-imatrix.gguf", "apart.gguf").tokens / tokens, 0, 2.0 / 256);
    imatrix made, apart;
    assert_ok(test, imatrix_open(test->context, "m-imatrix.gguf", 0, &made));
    assert_ok(test, imatrix_open(test->context, "apart.gguf", 0, &apart));
    for (size_t i = 0; i < made.count; i++) {
        double gap = 0, sum = 0;
        for (int64_t k = 0; k < made.entries[i].columns * made.entries[i].matrices; k++) {
            gap += fabsf(made.entries[i].means[k] - apart.entries[i].means[k]);
            sum += apart.entries[i].means[k];
        }
        assert_near(gap / sum, 0, 0.02);
    }
    imatrix_free(&made);
    imatrix_free(&apart);
}

static void one_command_fills_a_folder_that_a_stranger_can_check(void **state) {
    fixture *test = *state;
    write_model(test);
    run_ok(test, "mkdir -p new/out && touch new/out/.m-snug-Q6_K.gguf.snug-partial");
    const char *shown = run_ok(test, "snug fit $PWD/m.gguf --like q5_0,Q8_0 --baseline --card --repo me/m-GGUF "
                                     "-o $PWD/new/out " SHORT " " FEW_TYPES)
                            .out;
    assert_string_equal(run_ok(test, "LC_ALL=C ls -A new/out | xargs").out,
                        "README.md fit.json m-imatrix.gguf m-snug-Q5_0.gguf m-snug-Q8_0.gguf plot.svg report.html\n");
    const char *table = strstr(shown, "\nfile  ");
    assert_non_null(table);
    assert_contains(table, "of the preset's KLD\n  llama-quantize's Q5_0");
    assert_null(strstr(table, "\n\n"));
    assert_int_equal(run(test, "grep -r $PWD new").status, 1);
    run_ok(test,
           "cd new/out && snug report --verify fit.json && snug report fit.json -o ../README.md -o ../plot.svg && "
           "cmp README.md ../README.md");

    /* The card's own commands make the presets again. */
    run_ok(test, "cp new/out/m-imatrix.gguf . && ln m.gguf SOURCE.gguf && "
                 "grep '^llama-quantize --imatrix m-' new/out/README.md | sed 's/$/ 1/' | bash -e");
    json_t *fit = printed_json(test, run_ok(test, "cat new/out/fit.json"));
    json_t *compared =
        printed_json(test, run_ok(test, "snug compare m.gguf m-Q5_0.gguf m-Q8_0.gguf new/out/m-snug-Q8_0.gguf "
                                        "-c 64 --tokens 256 --json"));
    assert_baseline(test, fit, result_get(fit, "baselines.0"), result_get(compared, "candidates.0"));
    assert_baseline(test, result_get(fit, "other_files.0"), result_get(fit, "baselines.1"),
                    result_get(compared, "candidates.1"));
    assert_near(snug_result_number(fit, "other_files.0.held_out.kld.mean") /
                    snug_result_number(compared, "candidates.2.kld.mean"),
                1, 1e-3);

    model_file made;
    assert_ok(test, model_open(test->context, "new/out/m-snug-Q5_0.gguf", MODEL_WITH_DATA, &made));
    assert_int_equal(model_integer(&made, "general.file_type", -1), 8);
    model_close(&made);

    assert_same_matrix(test, 256);

    json_t *ledger = printed_json(
        test, run_ok(test, "snug ledger new/out/m-snug-Q5_0.gguf --ram 64GB -c 4096 -np 1 --cache-ram 0 --json"));
    assert_near(snug_result_number(fit, "serving.memory_bytes"),
                snug_result_number(ledger, "devices.0.needed_bytes") -
                    snug_result_number(ledger, "devices.0.margin_bytes"),
                1 << 20);
    const char *card = run_ok(test, "cat new/out/README.md").out;
    assert_contains(card, "[m-snug-Q5_0.gguf](https://huggingface.co/me/m-GGUF/resolve/main/m-snug-Q5_0.gguf)");
    assert_contains(card, "\nllama-server -hf me/m-GGUF -hff m-snug-Q8_0.gguf -c 4096 -np 1 --cache-ram 0\n");
    assert_contains(card, "\nollama run hf.co/me/m-GGUF:m-snug-Q8_0.gguf\n");
    assert_contains(card, "\nsnug fit m.gguf --like q5_0,Q8_0 --baseline --card --repo me/m-GGUF -o ./ ");
}

/* Of GLM, the indexer has no gradient, and some tensors hold a matrix for each head. Every token takes all
 * experts: with random weights, a frequent token may lie between two, and would then move however long the text. */
static void the_matrix_has_every_product_and_names_built_in_text(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = "glm-dsa", .width = 64, .experts_used = 4});
    run_ok(test,
           "snug fit m.gguf --like Q8_0 --baseline --calibration built-in --keep little --tokens 2048 --row-length 64 "
           "--held-out-tokens 256 " FEW_TYPES);
    assert_same_matrix(test, 2048);
    run_ok(test, "grep -q 'calibration text' m-imatrix.gguf && ! grep -q PRIVATE m-imatrix.gguf");
}

static void a_list_of_sizes_gets_the_nearest_presets(void **state) {
    fixture *test = *state;
    write_model(test);
    run_ok(test, "llama-quantize m.gguf q8.gguf Q8_0 1");
    long bytes = strtol(run_ok(test, "wc -c < q8.gguf").out, NULL, 10);
    json_t *fit = printed_json(
        test, run_ok(test, "snug fit m.gguf --size '%ld, %ld kB' --baseline -o set/ --json " SHORT " " FEW_TYPES, bytes,
                     bytes * 7 / 10000));
    assert_string_equal(snug_result_string(fit, "baselines.0.preset"), "Q8_0");
    assert_int_equal(json_array_size(result_get(fit, "baselines")), 2);
    run_ok(test, "ls set/m-snug-%ld-*.gguf set/m-snug-%ldkB-*.gguf set/m-imatrix.gguf", bytes, bytes * 7 / 10000);
}

static void a_preset_that_overflows_gets_no_figures_and_stops_nothing(void **state) {
    fixture *test = *state;
    loud_model_write(test, "m.gguf", (tiny_model_options){.width = 64}, LOUD_SUMS);
    const char *shown = run_ok(test, "snug fit m.gguf --like Q5_1,Q8_0 --baseline --card " SHORT " " FEW_TYPES).out;
    assert_contains(shown, "no figures: it overflows");
    json_t *fit = printed_json(test, run_ok(test, "cat fit.json"));
    assert_null(result_get(fit, "baselines.0.held_out"));
    assert_true(snug_result_number(fit, "baselines.1.held_out.kld.mean") > 0);
}

static void ranks_make_a_release_too(void **state) {
    fixture *test = *state;
    require_mpi(test);
    write_model(test);
    run_ok(test, MPIEXEC "2 snug fit m.gguf --like Q8_0 --baseline --card -t 1 " SHORT " " FEW_TYPES);
    run_ok(test, "llama-quantize --imatrix m-imatrix.gguf m.gguf stock.gguf Q8_0 1 && "
                 "grep $(sha256sum < stock.gguf | cut -c-64) README.md");
    assert_same_matrix(test, 256);
}

static void a_second_fit_is_refused_only_for_its_own_name(void **state) {
    static const char FIT[] = "snug fit m.gguf --ram 1GB -c 256 --types q4_0,q8_0 " SHORT;
    fixture *test = *state;
    write_model(test);
    run_ok(test,
           "for p in Q4_K_M Q5_K_S Q5_K_M Q6_K; do echo mine > m-snug-$p.gguf; done; %s && mv m-snug-Q8_0.gguf first",
           FIT);
    assert_refused(run(test, "echo mine > m-snug-Q8_0.gguf; %s", FIT), "m-snug-Q8_0.gguf exists");
    outcome early = run(test, "snug fit m.gguf --like Q5_K_M");
    assert_refused(early, "m-snug-Q5_K_M.gguf exists");
    assert_null(strstr(early.err, "Estimate"));
    assert_string_equal(run_ok(test, "cat m-snug-* | uniq").out, "mine\n");
}

static void refuses_before_the_long_work(void **state) {
    static const char *const cases[][2] = {
        {"--like Q4_K_N", "did you mean Q4_K_"},
        {"--like Q4_K,q4_k_m", "Q4_K_M twice"},
        {"--like Q8_0,absent.gguf", "absent.gguf"},
        {"--size 1MB,lots", "not 'lots'"},
        {"--size ,", "--size needs"},
        {"--like Q8_0,Q6_K --dry-run", "one recipe"},
        {"--like Q8_0 --card --dry-run", "real files"},
        {"--max-kld 0.1 --baseline", "needs sizes"},
        {"--like Q8_0 --card -o x.gguf", "fills a folder"},
        {"--like Q8_0 --card --repo 'a b/c'", "--repo needs"},
        {"--like Q8_0 --card", "README.md exists"},
    };
    write_model(*state);
    write_string("README.md", "mine");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        outcome ran = run(*state, "snug fit m.gguf --tokens 256 --row-length 64 %s", cases[i][0]);
        assert_refused(ran, cases[i][1]);
        assert_null(strstr(ran.err, "Estimate"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(one_command_fills_a_folder_that_a_stranger_can_check),
        TEST(the_matrix_has_every_product_and_names_built_in_text),
        TEST(a_list_of_sizes_gets_the_nearest_presets),
        TEST(a_preset_that_overflows_gets_no_figures_and_stops_nothing),
        TEST(ranks_make_a_release_too),
        TEST(a_second_fit_is_refused_only_for_its_own_name),
        TEST(refuses_before_the_long_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
