/* What users stored with a release must open in every later one. The files under released/ never change. */
#include "base/file.h"
#include "base/hash.h"
#include "base/result.h"
#include "format/model_writer.h"
#include "support/measured.h"
#include "support/results.h"

#include <math.h>

enum { VOCABULARY = 384, WIDTH = 32, ROWS = 10, SEAL = 64 };

static void copy_release(fixture *test) {
    run_ok(test, "cp '%s'/tests/report/released/0.1.0/* .", SOURCE_FOLDER);
}

static void declare_capture(model_writer *writer, const char *manifest, int64_t positions) {
    model_set_string(writer, "snug.capture", manifest);
    model_add_tensor(writer, "capture.head.weight", GGML_TYPE_F32, 2, (int64_t[]){WIDTH, VOCABULARY});
    model_add_tensor(writer, "capture.sha256", GGML_TYPE_I8, 2, (int64_t[]){SEAL, 1 + ROWS});
    model_add_tensor(writer, "capture.hidden", GGML_TYPE_F32, 2, (int64_t[]){WIDTH, positions});
}

static void write_seal(fixture *test, output_file *file, const void *bytes, uint64_t size) {
    digest seal;
    assert_ok(test, hash_bytes(test->context, bytes, size, &seal) && output_write(file, seal.hex, SEAL));
}

/* A capture holds weights, so none is kept. This one is laid out as docs/compare.md says, around a kept manifest.
 * At every position, odd tokens have the logit `odd_logit`, and even ones 0. */
static void write_capture(fixture *test, const char *path, float odd_logit) {
    const char *manifest = file_read_text(&test->memory, "capture-manifest.txt", 1 << 20, NULL);
    const json_t *rows = json_object_get(result_in(test, "text.panel"), "rows");
    int64_t scored[ROWS], positions = 0;
    for (int i = 0; i < ROWS; i++)
        positions += scored[i] = (int64_t)snug_result_number(json_array_get(rows, i), "token_count") - 1;
    float *head = POOL_ARRAY(&test->memory, float, VOCABULARY *WIDTH);
    float *hidden = POOL_ARRAY(&test->memory, float, positions *WIDTH);
    for (int token = 1; token < VOCABULARY; token += 2)
        head[token * WIDTH] = 1;
    for (int64_t i = 0; i < positions; i++)
        hidden[i * WIDTH] = odd_logit;

    model_file fitted;
    model_writer writer = {.memory = {.context = test->context}};
    output_file file;
    mapped_file front;
    assert_ok(test, model_open(test->context, "fitted.gguf-header", MODEL_HEADER_ONLY, &fitted));
    model_copy_keys(&writer, &fitted);
    declare_capture(&writer, manifest, positions);
    assert_ok(test, output_open(test->context, path, &file));
    assert_ok(test, model_write_header(&writer, &file) &&
                        output_write(&file, head, sizeof *head * VOCABULARY * WIDTH) &&
                        file_map(test->context, file.partial_path, &front));
    write_seal(test, &file, front.bytes, front.size);
    for (int i = 0; i < ROWS; i++)
        write_seal(test, &file, hidden, sizeof *hidden * scored[i] * WIDTH);
    assert_ok(test, output_write(&file, hidden, sizeof *hidden * positions * WIDTH));
    assert_ok(test, output_commit(&file));
    output_close(&file);
    file_unmap(&front);
    model_writer_free(&writer);
    model_close(&fitted);
}

static void a_panel_opens_with_its_hashes(void **state) {
    fixture *test = *state;
    copy_release(test);
    json_t *verified =
        printed_json(test, run_ok(test, "snug panel verify text.panel -m fitted.gguf-header --json --passages"));
    assert_true(json_equal(result_get(verified, "panel"), result_get(result_in(test, "compare.json"), "panel")));
}

static void a_capture_opens_with_its_fingerprint(void **state) {
    fixture *test = *state;
    copy_release(test);
    write_capture(test, "even.ref", 0);
    write_capture(test, "tilted.ref", 2);
    json_t *compared = measured_compare(test, "even.ref tilted.ref");
    assert_near(snug_result_number(compared, "positions"), 960, 0);
    assert_near(snug_result_number(compared, "candidates.0.kld.mean"), log(cosh(1)), 1e-6);
    assert_true(json_equal(result_get(compared, "candidates.0.overlap"),
                           result_get(result_in(test, "compare.json"), "candidates.0.overlap")));
}

static void a_rule_keeps_its_hash_and_its_bounds(void **state) {
    fixture *test = *state;
    copy_release(test);
    write_capture(test, "even.ref", 0);
    write_capture(test, "tilted.ref", 2);
    outcome judged = run(test, "snug gate even.ref tilted.ref --rule rule.json --json");
    assert_int_equal(judged.status, 1);
    assert_true(
        json_equal(result_get(printed_json(test, judged), "rule"), result_get(result_in(test, "gate.json"), "rule")));
}

static void each_result_gives_its_figures_to_a_report(void **state) {
    fixture *test = *state;
    static const char *const SHOWN[][2] = {{"fit", "0.00445"},    {"fit", "q5_1"},      {"compare", "0.0744 to 0.0809"},
                                           {"gate", "0.0025657"}, {"bisect", "0.0662"}, {"inspect", "Q4_0"},
                                           {"ledger", "8481.8"},  {"bench", "233437"}};
    copy_release(test);
    for (size_t i = 0; i < sizeof SHOWN / sizeof *SHOWN; i++)
        assert_contains(run_ok(test, "snug report %s.json -o page.html --force && cat page.html", SHOWN[i][0]).out,
                        SHOWN[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_panel_opens_with_its_hashes),
        TEST(a_capture_opens_with_its_fingerprint),
        TEST(a_rule_keeps_its_hash_and_its_bounds),
        TEST(each_result_gives_its_figures_to_a_report),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
