/* Captures and base files: written, read back, resumed and damaged. */
#include "base/result.h"
#include "engine/serving.h"
#include "measure/capture_file.h"
#include "support/measured.h"
#include "support/tiny_model.h"

static void a_capture_stands_in_for_its_model(void **state) {
    fixture *test = *state;
    measured_write_files(test, 12);
    outcome ran = run_ok(test, "snug capture model.gguf --text text.jsonl -o model.ref --json -t 3");
    json_t *written = printed_json(test, ran);
    assert_contains(ran.err, "model.ref will take");
    double needed = 4 * 128 * snug_result_number(written, "positions") + 4 * 128 * TINY_VOCABULARY;
    assert_near(snug_result_number(written, "output.bytes"), needed + 25000, 25000);
    run_ok(test, "snug capture model.gguf --text text.jsonl -o again.ref -t 1 && cmp model.ref again.ref");
    assert_refused(run(test, "snug capture model.gguf --text text.jsonl -o again.ref"), "--force");
    assert_refused(run(test, "snug capture model.gguf --text text.jsonl -o text.jsonl --force"), "also an input");

    json_t *live = measured_compare(test, "model.gguf small.gguf --text text.jsonl");
    run_ok(test, "rm model.gguf; snug capture small.gguf --text text.jsonl -o small.ref");
    json_t *stored = measured_compare(test, "model.ref small.gguf small.ref");
    /* Stored logits can answer no question, so only the reason for asking none may differ. */
    json_object_del(result_get(live, "candidates.0.grade"), "unanswered");
    json_object_del(result_get(stored, "candidates.0.grade"), "unanswered");
    assert_true(json_equal(result_get(live, "candidates.0"), result_get(stored, "candidates.0")));
    assert_true(json_equal(result_get(live, "candidates.0.kld"), result_get(stored, "candidates.1.kld")));
    assert_true(json_equal(result_get(live, "candidates.0.sha256"), result_get(stored, "candidates.1.sha256")));
    assert_true(json_equal(result_get(live, "candidates.0.bytes"), result_get(stored, "candidates.1.bytes")));

    measured_write_text(test, "other.jsonl", 2, 2);
    run_ok(test, "snug capture small.gguf --text other.jsonl --score-from 9 -o other.ref");
    assert_refused(run(test, "snug compare model.ref other.ref"), "the panels differ");
    assert_refused(run(test, "snug compare other.ref small.gguf --score-from 8"), "no position before 9");
    assert_refused(run(test, "snug compare other.ref small.gguf -c 64"), "leave out -c");
    assert_near(measured_kld(test, "other.ref small.gguf"), 0, 1e-12);
}

/* These scale their logits, cap them, or have a head of their own. */
static void every_kind_of_head_is_rebuilt(void **state) {
    fixture *test = *state;
    static const char *const ARCHITECTURES[] = {"granitemoe", "gemma3", "gpt-oss"};
    measured_write_text(test, "text.jsonl", 2, 1);
    for (size_t i = 0; i < COUNT_OF(ARCHITECTURES); i++) {
        tiny_model_write(test, "model.gguf", (tiny_model_options){.architecture = ARCHITECTURES[i], .width = 64});
        run_ok(test, "snug capture model.gguf --text text.jsonl -o replayed.ref --force");
        run_ok(test, "snug capture model.gguf --text text.jsonl -o engine.ref --force --engine");
        assert_near(measured_kld(test, "replayed.ref model.gguf"), 0, 0);
        assert_near(measured_kld(test, "engine.ref model.gguf --engine"), 0, 1e-10);
    }
}

static void a_16_bit_head_is_rebuilt_as_libllama_feeds_it(void **state) {
    fixture *test = *state;
    measured_write_text(test, "text.jsonl", 1, 1);
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64, .type = GGML_TYPE_BF16});
    run_ok(test, "snug capture model.gguf --text text.jsonl -o engine.ref --engine");
    assert_near(measured_kld(test, "engine.ref model.gguf --engine"), 0, 1e-10);
}

static bool opens(fixture *test, const char *path) {
    model_file file;
    capture stored = {0};
    bool ok = model_open(test->context, path, MODEL_WITH_DATA, &file) && capture_open(test->context, &file, &stored);
    capture_close(&stored);
    model_close(&file);
    context_begin(test->context);
    return ok;
}

static void any_changed_byte_is_found(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64});
    measured_write_text(test, "text.jsonl", 2, 1);
    run_ok(test, "snug capture model.gguf --text text.jsonl -o model.ref");
    mapped_file file;
    assert_ok(test, file_map(test->context, "model.ref", &file));
    uint8_t *bytes = pool_copy(&test->memory, file.bytes, file.size);
    assert_true(opens(test, "model.ref"));
    for (uint64_t at = 0, step = 1; at < file.size; at += step, step = MIN(step + 3, 997)) {
        bytes[at] ^= 1;
        write_bytes("changed.ref", bytes, file.size);
        assert_false(opens(test, "changed.ref"));
        bytes[at] ^= 1;
    }
    bytes[file.size - 1] ^= 1;
    write_bytes("changed.ref", bytes, file.size);
    file_unmap(&file);
    assert_refused(run(test, "snug compare changed.ref model.gguf"), "has changed since it was written, in row");
    assert_refused(run(test, "cp model.ref long.ref; echo >> long.ref; snug compare long.ref model.gguf"),
                   "has changed");
    assert_refused(run(test, "head -c -4 model.ref > short.ref; snug compare short.ref model.gguf"), "short.ref");
    assert_refused(run(test, "sed 's|snug.reference/1|snug.reference/2|' model.ref > later.ref; "
                             "snug compare later.ref model.gguf"),
                   "upgrade");
}

static void stop_part_way(void *context, const char *phase, double fraction) {
    if (phase[0] == 'c' && fraction > 0.4)
        snug_cancel(context);
}

static void interrupt(snug_capture_options *options) {
    snug_context *context = snug_context_new();
    assert_true(snug_configure(context, &(snug_settings){.threads = 1, .progress = stop_part_way, .user = context}));
    assert_null(snug_capture(context, options));
    snug_context_free(context);
    assert_false(file_exists(options->output));
}

static double rows_resumed(fixture *test, const snug_capture_options *options) {
    json_t *result = snug_capture(test->context, options);
    assert_ok(test, result);
    json_array_append_new(test->kept, result);
    return snug_result_number(result, "rows_resumed");
}

static void an_interrupted_capture_resumes_but_not_for_another_model(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64});
    tiny_model_write(test, "other.gguf", (tiny_model_options){.width = 64, .seed = 2});
    measured_write_text(test, "text.jsonl", 70, 1);
    static const char *const FORMATS[] = {"snug", "llama-perplexity"};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        snug_capture_options options = {"model.gguf", "whole", FORMATS[i],
                                        .rows = {.text = {&(const char *){"text.jsonl"}, 1}, .row_length = 128}};
        assert_near(rows_resumed(test, &options), 0, 0);
        options.output = "resumed";
        interrupt(&options);
        assert_true(rows_resumed(test, &options) > 0);
        options.output = "restarted";
        options.model = "other.gguf";
        interrupt(&options);
        options.model = "model.gguf";
        assert_near(rows_resumed(test, &options), 0, 0);
        run_ok(test, "cmp whole resumed && cmp whole restarted && rm whole resumed restarted && ! ls .*partial");
    }
}

static double stock_kld(fixture *test, const char *base) {
    return measured_by_stock_tool(test,
                                  pool_format(&test->memory, "-m small.gguf -c 128 -t 1 --kl-divergence-base %s", base))
        .kld;
}

static void base_files_go_both_ways(void **state) {
    fixture *test = *state;
    measured_write_files(test, 12);
    run_ok(test, "llama-perplexity -m model.gguf -f text.jsonl -c 128 -t 1 --kl-divergence-base stock.kld");
    run_ok(test, "snug capture model.gguf --text text.jsonl -c 128 --format llama-perplexity -o ours.kld");
    double stock = stock_kld(test, "stock.kld"), ours = stock_kld(test, "ours.kld");
    /* llama-perplexity keeps activations in floats only where it has BLAS. */
    const char *mode = engine_uses_blas() ? "small.gguf --activations float" : "small.gguf --activations q8";
    pool *memory = &test->memory;
    assert_near(measured_kld(test, pool_format(memory, "stock.kld %s --engine", mode)), stock, 0.002 * stock);
    assert_near(measured_kld(test, pool_format(memory, "stock.kld %s -c 128", mode)), stock, 0.01 * stock);
    assert_near(measured_kld(test, pool_format(memory, "ours.kld %s", mode)), ours, 0.01 * ours);
    assert_near(measured_kld(test, "ours.kld ours.kld"), 0, 1e-12);

    /* As a candidate, it is within its 16 bits of the model that made it. */
    json_t *reversed = measured_compare(test, "model.gguf ours.kld");
    assert_near(snug_result_number(reversed, "candidates.0.kld.mean"), 0, 5e-5);
    assert_true(snug_result_number(reversed, "candidates.0.kld.min") >= 0);
    assert_near(snug_result_number(reversed, "settings.score_from"), 64, 0);

    assert_refused(run(test, "snug compare stock.kld ours.kld"), "the panels differ");
    assert_refused(run(test, "head -c -2 stock.kld > cut.kld; snug compare cut.kld small.gguf"), "cut.kld is short");
    assert_refused(run(test, "head -c 12 stock.kld > cut.kld; snug compare cut.kld small.gguf"), "inside its header");
}

static void tokens_scores_a_part_of_stored_rows(void **state) {
    fixture *test = *state;
    measured_write_files(test, 4);
    run_ok(test, "snug panel build model.gguf text.jsonl -c 32 --pack -o panel.json");
    static const char *const FORMATS[] = {"snug", "llama-perplexity"};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        run_ok(test, "snug capture model.gguf --panel panel.json --format %s -o stored --force", FORMATS[i]);
        json_t *part = measured_compare(test, "stored model.gguf --tokens 100");
        assert_near(snug_result_number(part, "positions"), i ? 3 * 15 : 3 * 30, 0);
        assert_near(snug_result_number(part, "candidates.0.kld.mean"), 0, 5e-5);
    }
    assert_refused(run(test, "snug compare stored model.gguf --tokens 31"), "raise --tokens");
}

static void position_0_is_scored_only_on_request(void **state) {
    fixture *test = *state;
    measured_write_files(test, 4);
    run_ok(test, "snug panel build model.gguf text.jsonl -c 32 --pack --tokens 96 -o panel.json && "
                 "snug capture model.gguf --panel panel.json --score-from 0 -o all.ref");
    static const struct {
        const char *words;
        int positions;
    } CASES[] = {{"model.gguf small.gguf --panel panel.json", 30},
                 {"model.gguf small.gguf --panel panel.json --score-from 0", 31},
                 {"all.ref small.gguf", 31},
                 {"all.ref small.gguf --score-from 1", 30}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_near(snug_result_number(measured_compare(test, CASES[i].words), "positions"), 3 * CASES[i].positions, 0);

    run_ok(test, "for i in $(seq 200); do echo \"[5, $i]\"; done > pairs.jsonl");
    assert_refused(run(test, "snug fit model.gguf --bpw 6 --held-out pairs.jsonl"), "no document has over two tokens");
}

static void a_panel_serves_a_model_that_pads_its_vocabulary_otherwise(void **state) {
    fixture *test = *state;
    measured_write_files(test, 3);
    run_ok(test, "snug panel build model.gguf text.jsonl -c 32 --pack -o own.json");
    double expected = measured_kld(test, "model.gguf small.gguf --panel own.json");
    panel rows;
    assert_ok(test, panel_load(test->context, "own.json", &rows));
    rows.vocabulary += 128;
    assert_ok(test, panel_save(test->context, &rows, "sibling.json"));
    panel_free(&rows);
    assert_near(measured_kld(test, "model.gguf small.gguf --panel sibling.json"), expected, 0);
    run_ok(test, "snug capture model.gguf --panel sibling.json -o model.ref");
    assert_near(measured_kld(test, "model.ref small.gguf"), expected, 0);
    run_ok(test,
           "for p in own sibling; do snug capture model.gguf --panel $p.json --format llama-perplexity -o $p.kld; "
           "done; cmp own.kld sibling.kld");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_capture_stands_in_for_its_model),
        TEST(every_kind_of_head_is_rebuilt),
        TEST(a_16_bit_head_is_rebuilt_as_libllama_feeds_it),
        TEST(any_changed_byte_is_found),
        TEST(an_interrupted_capture_resumes_but_not_for_another_model),
        TEST(base_files_go_both_ways),
        TEST(tokens_scores_a_part_of_stored_rows),
        TEST(position_0_is_scored_only_on_request),
        TEST(a_panel_serves_a_model_that_pads_its_vocabulary_otherwise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
