/* `snug compare` on models, as a user types it. */
#include "base/file.h"
#include "base/result.h"
#include "measure/score.h"
#include "support/measured.h"
#include "support/tiny_model.h"

#include <ggml-backend.h>
#include <math.h>
#include <string.h>

static void candidates_are_ranked_and_a_model_is_its_own_equal(void **state) {
    fixture *test = *state;
    measured_write_files(test, 12);
    const char *words = "model.gguf small.gguf model.gguf small.gguf --text text.jsonl";
    json_t *result = measured_compare(test, pool_format(&test->memory, "%s --rows rows.jsonl -t 3", words));
    assert_true(snug_result_number(result, "candidates.0.kld.min") > 0);
    assert_true(snug_result_number(result, "candidates.0.cosine") < 1);
    assert_near(snug_result_number(result, "candidates.0.bits_per_weight"), 4.8, 0.3);
    assert_near(snug_result_number(result, "candidates.1.kld.max"), 0, 0);
    assert_near(snug_result_number(result, "candidates.1.top5"), 1, 0);
    assert_near(snug_result_number(result, "positions"), snug_result_number(result, "panel.tokens") - 2 * 12, 0);
    assert_near(snug_result_number(result, "pairs.0.winner"), 1, 0);
    assert_true(json_is_null(result_get(result, "pairs.1.winner")));
    assert_near(snug_result_number(result, "pairs.2.winner"), 1, 0);
    assert_near(snug_result_number(result, "pairs.2.kld.rows_first_wins"), 12, 0);
    json_t *reseeded = measured_compare(test, pool_format(&test->memory, "%s --seed 2", words));
    static const char *const ENDS[] = {"candidates.0.kld.ci95.0", "pairs.0.kld.ci95.0"};
    for (size_t i = 0; i < COUNT_OF(ENDS); i++)
        assert_true(fabs(snug_result_number(reseeded, ENDS[i]) - snug_result_number(result, ENDS[i])) > 0);
    assert_near(snug_result_number(result, "candidates.0.worst.0.kld"),
                snug_result_number(result, "candidates.0.kld.max"), 0);
    json_t *alone = measured_compare(test, pool_format(&test->memory, "%s -t 1", words));
    assert_true(json_equal(result_get(result, "candidates"), result_get(alone, "candidates")));
    assert_string_equal(snug_result_string(result, "candidates.0.sha256"),
                        snug_result_string(result, "inputs.1.sha256"));

    double sum = 0;
    char *lines = file_read_text(&test->memory, "rows.jsonl", 1 << 20, NULL), *rest = NULL;
    for (int i = 0; i < 12; i++) {
        json_t *row = json_loads(strtok_r(i == 0 ? lines : NULL, "\n", &rest), 0, NULL);
        sum += snug_result_number(row, "kld") * snug_result_number(row, "positions");
        json_decref(row);
    }
    assert_near(sum / snug_result_number(result, "positions"), snug_result_number(result, "candidates.0.kld.mean"),
                1e-12);

    outcome shown = run_ok(test, "snug compare %s", words);
    static const char *const PARTS[] = {"Mean KLD",
                                        "Mean PPL(Q)-PPL(base)",
                                        "RMS Δp",
                                        "Worst positions",
                                        "12 documents",
                                        "model.gguf wins",
                                        "the data cannot tell",
                                        "8-bit activations",
                                        "unknown"};
    for (size_t i = 0; i < COUNT_OF(PARTS); i++)
        assert_contains(shown.out, PARTS[i]);
}

static void frugal_sides_give_the_same_bits(void **state) {
    fixture *test = *state;
    measured_write_files(test, 3);
    model_file model;
    panel rows;
    scores scored;
    assert_ok(test, model_open(test->context, "small.gguf", MODEL_WITH_DATA, &model));
    assert_ok(test, panel_make(test->context, &model, &(panel_request){.sources = {&(const char *){"text.jsonl"}, 1}},
                               &rows));
    side *roomy = side_from_model(test->context, &model, &rows, &(model_arithmetic){0});
    side *frugal =
        side_from_model(test->context, &model, &rows, &(model_arithmetic){.memory = 3 << 20, .frugal = true});
    assert_ok(test, roomy && frugal);
    assert_true(frugal && roomy && frugal->frugal && !roomy->frugal);
    /* The second time, all that it let go must come back. */
    for (int round = 0; round < 2; round++) {
        assert_ok(test, score_sides(&test->memory, &(score_request){.rows = &rows}, roomy, &frugal, 1, &scored));
        for (size_t i = 0; i < scored.row_count; i++)
            assert_near(row_scores_kld(&scored.rows[i]), 0, 0);
    }
    side_close(roomy);
    side_close(frugal);
    panel_free(&rows);
    model_close(&model);
}

static void chats_are_scored_on_the_assistants_tokens(void **state) {
    fixture *test = *state;
    measured_write_files(test, 1);
    write_string("chat.jsonl",
                 "{\"prompt\": \"Which number comes after 11, if you count by ones from the very start?\", "
                 "\"completion\": \"12\"}");
    json_t *result = measured_compare(test, "model.gguf small.gguf --text chat.jsonl");
    assert_near(snug_result_number(result, "positions"), 3, 0);
    int first = (int)snug_result_number(result, "panel.tokens") - 5; /* before 1, 2, the turn's end and a newline */
    assert_near(snug_result_number(result, "candidates.0.worst.0.position"), first + 1, 1);
    assert_true(json_is_true(result_get(result, "candidates.0.confirmed.agrees")));

    /* The same tokens, with the newline cut off, scored from the reply on. */
    run_ok(test, "snug panel build model.gguf chat.jsonl --whole-chats -c %d --tokens %d -o whole.panel", first + 4,
           first + 4);
    json_t *whole = measured_compare(
        test, pool_format(&test->memory, "model.gguf small.gguf --panel whole.panel --score-from %d", first));
    assert_near(snug_result_number(result, "candidates.0.kld.mean"), snug_result_number(whole, "candidates.0.kld.mean"),
                1e-5);
    run_ok(test, "snug capture model.gguf --text chat.jsonl -o model.ref");
    assert_near(measured_kld(test, "model.ref small.gguf"), snug_result_number(result, "candidates.0.kld.mean"), 1e-9);
}

static void few_documents_and_one_long_text(void **state) {
    fixture *test = *state;
    measured_write_files(test, 3);
    assert_contains(run_ok(test, "snug compare model.gguf small.gguf --text text.jsonl").out, "too few documents");
    measured_write_text(test, "long.jsonl", 12, 2);
    run_ok(test, "cut -d'\"' -f4 long.jsonl > long.txt");
    json_t *result = measured_compare(test, "model.gguf small.gguf --text long.txt -c 64 --score-from 32");
    assert_string_equal(snug_result_string(result, "candidates.0.resampling.unit"), "block");
    assert_true(json_is_array(result_get(result, "candidates.0.kld.ci95")));
    assert_near(snug_result_number(result, "candidates.0.by_position.0.first"), 32, 0);
}

static void the_worst_position_is_shown_in_whole_characters(void **state) {
    fixture *test = *state;
    measured_write_files(test, 1);
    write_string("kana.txt", "いろはにほへと");
    json_t *result = measured_compare(test, "model.gguf small.gguf --text kana.txt");
    const json_t *worst = result_get(result, "candidates.0.worst.0"), *pieces = json_object_get(worst, "tokens");
    int marked = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        assert_contains("<s>いろはにほへと\n", snug_result_string(piece, "text"));
        assert_true((snug_result_number(piece, "kld") == snug_result_number(worst, "kld")) ==
                    json_is_true(json_object_get(piece, "worst")));
        marked += json_is_true(json_object_get(piece, "worst"));
    }
    assert_int_equal(marked, 1);
}

static void exposure_follows_the_calibration_text(void **state) {
    fixture *test = *state;
    measured_write_files(test, 6);
    measured_write_text(test, "other.jsonl", 6, 2);
    json_t *seen = measured_compare(test, "model.gguf small.gguf --text text.jsonl --calibration text.jsonl");
    assert_string_equal(snug_result_string(seen, "candidates.0.exposure"), "calibration-domain");
    assert_near(snug_result_number(seen, "candidates.0.overlap.overlap"), 1, 0.01);
    json_t *built_in = measured_compare(test, "model.gguf small.gguf --tokens 1k");
    assert_string_equal(snug_result_string(built_in, "inputs.2.path"), "built-in:held-out");
    assert_near(snug_result_number(built_in, "panel.tokens"), 1024, 0);
    json_t *unseen = measured_compare(test, "model.gguf small.gguf --text text.jsonl --calibration other.jsonl");
    assert_string_equal(snug_result_string(unseen, "candidates.0.exposure"), "held-out");
}

static void libllama_agrees_with_replay_and_prices_a_cache(void **state) {
    fixture *test = *state;
    measured_write_files(test, 4);
    double replayed = measured_kld(test, "model.gguf small.gguf --text text.jsonl");
    assert_near(measured_kld(test, "model.gguf small.gguf --text text.jsonl --engine"), replayed, 0.02 * replayed);
    json_t *same = measured_compare(test, "model.gguf model.gguf --text text.jsonl --engine -fa off");
    assert_near(snug_result_number(same, "candidates.0.kld.mean"), 0, 0);
    assert_contains(snug_result_string(same, "candidates.0.arithmetic"), "flash attention off");
    double fine = measured_kld(test, "model.gguf model.gguf --text text.jsonl --engine -ctk q8_0 -ctv Q8_0");
    double coarse = measured_kld(test, "model.gguf model.gguf --text text.jsonl --engine --cache-type-k q4_0");
    assert_true(fine > 0 && coarse > 10 * fine);

    /* Against a reference with float activations, what is left is the rounding of activations, or next to nothing. */
    run_ok(test, "snug capture small.gguf --text text.jsonl --activations float -o float.ref");
    double rounding = measured_kld(test, "float.ref small.gguf");
    assert_near(measured_kld(test, "float.ref small.gguf --engine"), rounding, 0.3 * rounding);
    if (engine_uses_blas())
        assert_true(measured_kld(test, "float.ref small.gguf --engine --activations float --score-from 5") <
                    rounding / 10);
    else
        assert_refused(run(test, "snug compare float.ref small.gguf --engine --activations float"), "has no BLAS");
}

static void the_registry_of_back_ends_is_left_as_found(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64});
    ggml_backend_dev_t devices[64];
    if (!engine_uses_blas()) {
        print_message("skipped: this llama.cpp has no BLAS\n");
        skip();
    }
    size_t count = MIN(ggml_backend_dev_count(), COUNT_OF(devices));
    for (size_t i = 0; i < count; i++)
        devices[i] = ggml_backend_dev_get(i);
    model_file model;
    assert_ok(test, model_open(test->context, "model.gguf", MODEL_WITH_DATA, &model));
    session *live = session_open(test->context, &model, &(session_settings){0}, 32, 32);
    assert_ok(test, live);
    assert_int_equal(ggml_backend_dev_count(), count);
    for (size_t i = 0; i < count; i++)
        assert_ptr_equal(ggml_backend_dev_get(i), devices[i]);
    session_close(live);
    model_close(&model);
}

static void mistakes_are_refused_with_their_cause(void **state) {
    fixture *test = *state;
    measured_write_files(test, 3);
    run_ok(test, "LC_ALL=C sed 's/<|endoftext|>/<|endofbook|>/' model.gguf > foreign.gguf");
    static const char *const CASES[][2] = {

        {"foreign.gguf --text text.jsonl", "different tokenizers"},
        {"small.gguf --panel small.gguf", "is not a panel"},
        {"small.gguf --text text.jsonl --panel text.jsonl", "not both"},
        {"small.gguf --text text.jsonl --score-from 600", "lower --score-from"},
        {"small.gguf --text text.jsonl --score-from -1", "0 or more"},
        {"small.gguf --text text.jsonl --activations q4", "q8 or float"},
        {"small.gguf --text text.jsonl -ctk q8_0", "add --engine"},
        {"small.gguf --text text.jsonl --engine -ctk q3_k", "--cache-type-k takes f32"},
        {"small.gguf --text text.jsonl --engine -ctv q8_0 -fa off", "needs flash attention"},
        {"small.gguf --text text.jsonl --rows text.jsonl --force", "also an input"},
        {"small.gguf --text text.jsonl --rows foreign.gguf", "--force"},
        {"small.gguf --text text.jsonl --memory 10MB", "raise --memory"},
        {"small.gguf --text text.jsonl --memory 10MB --engine", "leave out --engine"},
        {"./absent.gguf --text text.jsonl", "absent.gguf"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(run(test, "snug compare model.gguf %s", CASES[i][0]), CASES[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(candidates_are_ranked_and_a_model_is_its_own_equal),
        TEST(frugal_sides_give_the_same_bits),
        TEST(chats_are_scored_on_the_assistants_tokens),
        TEST(few_documents_and_one_long_text),
        TEST(the_worst_position_is_shown_in_whole_characters),
        TEST(exposure_follows_the_calibration_text),
        TEST(libllama_agrees_with_replay_and_prices_a_cache),
        TEST(the_registry_of_back_ends_is_left_as_found),
        TEST(mistakes_are_refused_with_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
