/* libllama's own kernels have the last word on the figures of `compare`, `gate` and `fit`. */
#include "base/result.h"
#include "measure/confirmation.h"
#include "support/loud_model.h"

#include <math.h>

#define ROWS " --tokens 512 --row-length 64"
#define FIT "snug fit m.gguf -o out.gguf --tokens 1k --row-length 64 --held-out-tokens 512 "

static json_t *candidate_of(fixture *test, const char *words) {
    return result_get(printed_json(test, run_ok(test, "snug compare %s --json" ROWS, words)), "candidates.0");
}

static void assert_confirmed(const json_t *confirmed) {
    double replayed = snug_result_number(confirmed, "replay_kld"), live = snug_result_number(confirmed, "engine_kld");
    assert_true(json_is_true(result_get(confirmed, "agrees")));
    assert_true(snug_result_number(confirmed, "positions") >= 100);
    assert_true(replayed > 0.002 && live != replayed);
    assert_near(live, replayed, 0.25 * replayed);
}

static void sound_files_are_confirmed(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){0});
    assert_confirmed(result_get(printed_json(test, run_ok(test, FIT "--bpw 4.5 --json")), "held_out.confirmed"));
    const json_t *roomy = result_get(candidate_of(test, "m.gguf out.gguf"), "confirmed");
    assert_confirmed(roomy);
    assert_contains(run_ok(test, "snug compare m.gguf out.gguf" ROWS).out, "In libllama 0.");
    assert_null(result_get(candidate_of(test, "m.gguf out.gguf --activations float"), "confirmed.reason"));
}

static side *open_side(fixture *test, const model_file *model, const panel *rows, model_arithmetic how) {
    side *opened = (how.confirms ? side_to_confirm : side_from_model)(test->context, model, rows, &how);
    assert_ok(test, opened);
    return opened;
}

static void lent_weights_give_what_a_whole_model_does(void **state) {
    fixture *test = *state;
    for (const char *const *architecture = TINY_ARCHITECTURES; *architecture; architecture++) {
        tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = *architecture, .type = GGML_TYPE_Q8_0});
        model_file model;
        panel rows;
        assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model) &&
                            panel_make(test->context, &model,
                                       &(panel_request){.built_in = BUILT_IN_HELD_OUT, 64, .max_tokens = 64}, &rows));
        side *whole = open_side(test, &model, &rows, (model_arithmetic){.confirms = true});
        side *lent = open_side(test, &model, &rows, (model_arithmetic){.confirms = true, .frugal = true});
        scores scored;
        assert_ok(test, score_sides(&test->memory, &(score_request){.rows = &rows}, whole, &lent, 1, &scored));
        assert_true(scored.positions > CONFIRMING_TILE_POSITIONS);
        assert_near(scores_kld(&scored), 0, 1e-4);
        side_close(whole);
        side_close(lent);
        panel_free(&rows);
        model_close(&model);
    }
}

static void the_loudest_row_runs_up_to_its_peak(void **state) {
    fixture *test = *state;
    static const int32_t tokens[300];
    panel rows = {.rows = (token_row[]){{tokens, 300}, {tokens, 300}, {tokens, 300}, {tokens, 300}}, .count = 4};
    scores scored = {&rows, .rows = (row_scores[]){{.row = 0}, {.row = 1}, {.row = 2}, {.row = 3}}, .row_count = 4};
    excerpt part;
    assert_ok(test, excerpt_choose(&test->memory, &scored, (row_peak[]){{5, 0}, {7, 9}, {9000, 200}, {6, 0}},
                                   &(model_file){0}, &part));
    assert_int_equal(part.request.selected, 1);
    assert_int_equal(part.request.selection[0], 2);
    assert_int_in_range(part.rows.rows[2].length, 202, 220);
    assert_ok(test, excerpt_choose(&test->memory, &scored, (row_peak[]){{5, 0}, {7, 9}, {9, 200}, {6, 0}},
                                   &(model_file){0}, &part));
    assert_memory_equal(part.request.selection, ((size_t[]){2, 1, 3}), 3 * sizeof(size_t));
    assert_int_equal(part.rows.tokens, 3 * (CONFIRMING_TILE_POSITIONS + 1));
}

/* As docs/gates.md gives them. */
static void the_worst_rows_may_be_twice_as_bad_in_libllama(void **state) {
    (void)state;
    static const double MORE[] = {[ACTIVATIONS_Q8] = 0.001, [ACTIVATIONS_FLOAT] = 0.03};
    for (size_t mode = 0; mode < COUNT_OF(MORE); mode++) {
        assert_true(worst_rows_agree(&(confirmation){.engine_kld = 0, .replay_kld = 0.1}, mode));
        assert_true(worst_rows_agree(&(confirmation){.engine_kld = 0.2 + 0.99 * MORE[mode], .replay_kld = 0.1}, mode));
        assert_false(worst_rows_agree(&(confirmation){.engine_kld = 0.2 + 1.01 * MORE[mode], .replay_kld = 0.1}, mode));
    }
}

static void an_overflow_gets_the_runtimes_figure(void **state) {
    fixture *test = *state;
    loud_model_write(test, "m.gguf", (tiny_model_options){0}, LOUD_SUMS);
    run_ok(test, "llama-quantize --tensor-type blk.0.ffn_down=q4_1 --token-embedding-type q6_k m.gguf q.gguf Q8_0 1");
    double live = snug_result_number(candidate_of(test, "m.gguf q.gguf --engine"), "kld.mean");
    assert_true(live > 0.5);
    /* Replay foresees the overflow with 8-bit activations. With floats, only the confirmation shows it. */
    static const char *const ways[][2] = {{"", "keep the block sums in F16"},
                                          {"--activations float", "libllama gives a KLD of"}};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        json_t *candidate = candidate_of(test, pool_format(&test->memory, "m.gguf q.gguf %s", ways[i][0]));
        assert_near(snug_result_number(candidate, "kld.mean"), live, 0.1 * live);
        assert_true(json_is_false(result_get(candidate, "confirmed.agrees")));
        assert_contains(snug_result_string(candidate, "confirmed.reason"), ways[i][1]);
        assert_contains(snug_result_string(candidate, "arithmetic"), "libllama without BLAS");
    }
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.2}, \"intervals\": false}");
    assert_int_equal(run(test, "snug gate m.gguf q.gguf --rule rule.json" ROWS).status, SNUG_FAIL);
    outcome ran = run(test, "snug gate m.gguf q.gguf --rule rule.json --activations float" ROWS);
    assert_int_equal(ran.status, SNUG_INCONCLUSIVE);
    assert_contains(ran.out, "settle it with --engine");
}

/* Calibration on one letter never meets the loud tokens. */
#define QUIET                                                                                                          \
    "snug fit m.gguf -o out.gguf --force --calibration quiet.txt --tokens 1k --row-length 64 --held-out-tokens 512 "

static void fit_mends_what_its_proof_breaks_or_writes_nothing(void **state) {
    fixture *test = *state;
    loud_model_write(test, "m.gguf", (tiny_model_options){.width = 96}, LOUD_SUMS);
    run_ok(test, "head -c 4000 /dev/zero | tr '\\0' Q > quiet.txt");
    write_string("recipe.txt", "blk.0.ffn_down=q4_1\n.*=q8_0\n");
    write_string("others.txt", "attn|gate|up|token|blk.1=q8_0\n");
    for (int floats = 0; floats < 2; floats++) {
        const char *mode = floats ? "--activations float" : "";
        assert_refused(run(test, QUIET "--recipe recipe.txt %s", mode), "no file was written");
        assert_string_equal(run_ok(test, "find . -name '*out.gguf*'").out, "");
        outcome ran = run_ok(test, QUIET "--size 1MB --recipe others.txt --types q5_1,q5_0 --json %s", mode);
        assert_contains(ran.err, "Making the file again without Q4_1");
        json_t *result = printed_json(test, ran);
        assert_true(json_is_true(result_get(result, "held_out.confirmed.agrees")));
        double proven = snug_result_number(result, "held_out.kld.mean");
        assert_near(snug_result_number(candidate_of(test, "m.gguf out.gguf --engine"), "kld.mean"), proven,
                    0.1 * proven);
        assert_null(result_get(result, "kinds.ffn_down.types.Q5_1"));
        assert_non_null(result_get(result, "kinds.ffn_down.types.Q5_0"));
        run_ok(test, "rm out.gguf");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(sound_files_are_confirmed),
        TEST(lent_weights_give_what_a_whole_model_does),
        TEST(the_loudest_row_runs_up_to_its_peak),
        TEST(the_worst_rows_may_be_twice_as_bad_in_libllama),
        TEST(an_overflow_gets_the_runtimes_figure),
        TEST(fit_mends_what_its_proof_breaks_or_writes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
