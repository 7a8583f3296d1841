/* Each layout of dump, written from a tiny model's own outputs and compared with that model. */
#include "base/text.h"
#include "measure/side.h"
#include "support/measured.h"
#include "support/tiny_model.h"

#include <math.h>
#include <string.h>

enum { ROWS = 3, WIDTH = 64 };

typedef struct {
    fixture *test;
    panel rows;
    float *hidden[ROWS], *logits[ROWS], *head;
} outputs;

static outputs run_model_of(fixture *test, const char *architecture) {
    outputs made = {.test = test};
    model_file model;
    tiny_model_write(test, "model.gguf", (tiny_model_options){architecture, .width = WIDTH});
    measured_write_text(test, "text.jsonl", ROWS, 1);
    run_ok(test, "snug panel build model.gguf text.jsonl -o panel.json");
    assert_ok(test, panel_load(test->context, "panel.json", &made.rows));
    assert_ok(test, model_open(test->context, "model.gguf", MODEL_WITH_DATA, &model));
    replay *replayed = replay_open(test->context, &model, &(replay_settings){0});
    assert_ok(test, replayed);
    model_head head = replay_head(replayed);
    made.head = pool_copy(&test->memory, head.weight.data, head.weight.bytes);
    for (int i = 0; i < ROWS; i++) {
        int64_t length = made.rows.rows[i].length;
        made.hidden[i] = POOL_ARRAY(&test->memory, float, length *WIDTH);
        made.logits[i] = POOL_ARRAY(&test->memory, float, length *TINY_VOCABULARY);
        assert_ok(
            test,
            replay_run(replayed, &(replay_job){.rows = made.rows.rows + i, .count = 1, .hidden = made.hidden + i}) &&
                head_logits(test->context, &head, made.hidden[i], length, 0, TINY_VOCABULARY, made.logits[i]));
    }
    replay_close(replayed);
    model_close(&model);
    run_ok(test, "mkdir dump");
    return made;
}

static outputs run_model(fixture *test) {
    return run_model_of(test, "llama");
}

static void add_values(fixture *test, text *out, const float *values, int64_t count, int type) {
    void *bytes = pool_copy(&test->memory, values, count * sizeof *values);
    if (type != GGML_TYPE_F32)
        ggml_get_type_traits(type)->from_float_ref(values, bytes, count);
    text_add(out, bytes, count * ggml_type_size(type));
}

static void save(const char *path, text *content) {
    write_bytes(path, content->bytes, content->length);
    text_free(content);
}

static void write_matrix(fixture *test, const char *path, const char *key, int type, const float *values, long rows,
                         long columns) {
    const char *name = type == GGML_TYPE_F32 ? "F32" : type == GGML_TYPE_F16 ? "F16" : "BF16";
    const char *header =
        pool_format(&test->memory, "{\"%s\":{\"dtype\":\"%s\",\"shape\":[%ld,%ld],\"data_offsets\":[0,%zu]}}", key,
                    name, rows, columns, rows * columns * ggml_type_size(type));
    text out = {0};
    text_add(&out, &(uint64_t){strlen(header)}, 8);
    text_printf(&out, "%s", header);
    add_values(test, &out, values, rows * columns, type);
    save(path, &out);
}

/* Leaves out `skipped` positions at the start of the row and `dropped` at its end. */
static void write_logits(const outputs *made, const char *prefix, const char *key, int type, int row, int skipped,
                         int dropped) {
    write_matrix(made->test, pool_format(&made->test->memory, "dump/%s%d.safetensors", prefix, row), key, type,
                 made->logits[row] + skipped * TINY_VOCABULARY, made->rows.rows[row].length - skipped - dropped,
                 TINY_VOCABULARY);
}

static void assert_matches(fixture *test, double tolerance) {
    assert_near(measured_kld(test, "model.gguf dump --panel panel.json"), 0, tolerance);
    assert_near(measured_kld(test, "dump model.gguf --panel panel.json --score-from 3"), 0, tolerance);
}

static void assert_dump_refused(fixture *test, const char *cause) {
    assert_refused(run(test, "snug compare model.gguf dump --panel panel.json"), cause);
}

static void write_tails(const outputs *made, const int first[ROWS]) {
    text meta = {0};
    for (int row = 0; row < ROWS; row++) {
        write_logits(made, "row_00000", "logits", GGML_TYPE_F32, row, first[row], 0);
        text_printf(&meta, "%s[%d, %d]", row ? ", " : "{\"ranges\": [", first[row], (int)made->rows.rows[row].length);
    }
    text_printf(&meta, "]}");
    save("dump/meta.json", &meta);
}

static void only_the_scored_tail_of_each_row(void **state) {
    fixture *test = *state;
    outputs made = run_model(test);
    write_tails(&made, (int[]){4, 9, 6});
    json_t *result = measured_compare(test, "model.gguf dump --panel panel.json");
    assert_near(snug_result_number(result, "candidates.0.kld.mean"), 0, 1e-10);
    assert_near(snug_result_number(result, "positions"), (double)(made.rows.tokens - ROWS * 10), 0);
    assert_refused(run(test, "snug compare model.gguf dump --panel panel.json --score-from 8"), "no position before 9");
    assert_refused(run(test, "snug compare model.gguf dump --panel panel.json --tokens 99"), "follow the whole panel");

    /* As chats, each row counts from its own reply on. */
    int32_t bounds[ROWS][2] = {{5}, {10}, {7}};
    for (int row = 0; row < ROWS; row++) {
        bounds[row][1] = (int32_t)made.rows.rows[row].length;
        made.rows.labels[row].replies = (token_row){bounds[row], 2};
    }
    panel chats;
    assert_ok(test, panel_from_rows(test->context, made.rows.rows, made.rows.labels, ROWS, made.rows.vocabulary,
                                    &made.rows.tokenizer_hash, &chats) &&
                        panel_save(test->context, &chats, "chats.json"));
    result = measured_compare(test, "dump model.gguf --panel chats.json");
    assert_near(snug_result_number(result, "candidates.0.kld.mean"), 0, 1e-10);
    assert_near(snug_result_number(result, "positions"), (double)(made.rows.tokens - 5 - 10 - 7), 0);

    write_logits(&made, "row_00000", "logits", GGML_TYPE_F32, 1, 8, 0);
    assert_dump_refused(test, "not its range in meta.json");
    panel_free(&chats);
    panel_free(&made.rows);
}

static void safetensors_of_logits(void **state) {
    fixture *test = *state;
    outputs made = run_model(test);
    for (int row = 0; row < ROWS; row++)
        write_logits(&made, "row_00000", "logits", GGML_TYPE_F16, row, 0, 0);
    assert_matches(test, 1e-5);
    assert_near(measured_kld(test, "dump dump --panel panel.json"), 0, 0);
    assert_refused(run(test, "snug compare dump model.gguf"), "--panel");
    run_ok(test, "rm dump/*");
    for (int row = 0; row < ROWS; row++)
        write_logits(&made, "logits_", row ? "logits" : "log_probs", GGML_TYPE_F32, row, 0, 1);
    assert_matches(test, 1e-10);

    write_logits(&made, "logits_", "logits", GGML_TYPE_F32, 1, 0, 0);
    assert_dump_refused(test, "cannot be told apart");
    write_logits(&made, "logits_", "logits", GGML_TYPE_F32, 1, 0, 2);
    assert_dump_refused(test, "the dump is short");
    write_matrix(test, "dump/logits_1.safetensors", "logits", GGML_TYPE_F32, made.logits[1], made.rows.rows[1].length,
                 300);
    assert_dump_refused(test, "the tokenizers differ");
    for (int row = 0; row < ROWS; row++)
        write_logits(&made, "logits_", "logits", GGML_TYPE_F32, row, 1, 0);
    assert_dump_refused(test, "one position off");
    assert_refused(run(test, "snug gate model.gguf dump --panel panel.json --rule kev"), "one position off");
    for (int token = 0; token < TINY_VOCABULARY; token++)
        made.logits[2][17 * TINY_VOCABULARY + token] = -INFINITY;
    for (int row = 0; row < ROWS; row++)
        write_logits(&made, "logits_", "logits", GGML_TYPE_F32, row, 0, 1);
    assert_int_equal(run(test, "snug gate model.gguf dump --panel panel.json --rule kev").status, SNUG_FAIL);
    made.logits[2][17 * TINY_VOCABULARY + 5] = NAN;
    for (int row = 0; row < ROWS; row++)
        write_logits(&made, "logits_", "logits", GGML_TYPE_F32, row, 0, 1);
    assert_dump_refused(test, pool_format(&test->memory, "at row %s, position 17", made.rows.labels[2].id));
    run_ok(test, "mv dump/logits_1.safetensors dump/logits_3.safetensors");
    assert_dump_refused(test, "lacks file number 1");
    run_ok(test, "rm dump/logits_3.safetensors");
    assert_dump_refused(test, "2 files for 3 rows");
    panel_free(&made.rows);
}

static void hidden_states_with_their_head(void **state) {
    fixture *test = *state;
    outputs made = run_model(test);
    run_ok(test, "mkdir -p dump/capture dump/head dump/panel/tokens");
    for (int row = 0; row < ROWS; row++)
        write_matrix(test, pool_format(&test->memory, "dump/capture/hidden_%04d.safetensors", row), "hidden_states",
                     GGML_TYPE_BF16, made.hidden[row], made.rows.rows[row].length - 1, WIDTH);
    assert_dump_refused(test, "no head/weight.safetensors");
    write_matrix(test, "dump/head/weight.safetensors", "lm_head.weight", GGML_TYPE_F32, made.head, TINY_VOCABULARY,
                 WIDTH);
    assert_matches(test, 1e-4);
    json_t *result = measured_compare(test, "model.gguf dump/capture --panel panel.json");
    assert_near(snug_result_number(result, "candidates.0.cosine"), 1, 1e-5);
    write_string("dump/panel/tokens/context-0001.json", "[0, 5, 6]");
    assert_dump_refused(test, "the panels differ");
    panel_free(&made.rows);
}

static void hidden_states_take_the_scale_of_their_model(void **state) {
    fixture *test = *state;
    outputs made = run_model_of(test, "granitemoe");
    run_ok(test, "mkdir dump/head; snug capture model.gguf --panel panel.json -o model.ref");
    for (int row = 0; row < ROWS; row++)
        write_matrix(test, pool_format(&test->memory, "dump/hidden_%d.safetensors", row), "hidden_states",
                     GGML_TYPE_F32, made.hidden[row], made.rows.rows[row].length - 1, WIDTH);
    write_matrix(test, "dump/head/weight.safetensors", "lm_head.weight", GGML_TYPE_F32, made.head, TINY_VOCABULARY,
                 WIDTH);
    static const char *const SIDES[] = {"dump model.gguf", "model.ref dump", "dump model.gguf --engine"};
    for (size_t i = 0; i < COUNT_OF(SIDES); i++)
        assert_near(measured_kld(test, pool_format(&test->memory, "%s --panel panel.json", SIDES[i])), 0, 1e-3);
    tiny_model_write(test, "other.gguf", (tiny_model_options){.seed = 5, .width = WIDTH});
    assert_contains(run_ok(test, "snug compare other.gguf dump --panel panel.json").err, "under a quarter");
    assert_refused(run(test, "snug compare model.gguf dump panel.json"), "after --panel");
    panel_free(&made.rows);
}

static void the_capture_hook(void **state) {
    fixture *test = *state;
    outputs made = run_model(test);
    const char *stem = NULL;
    for (int row = 0; row < ROWS; row++) {
        token_row tokens = made.rows.rows[row];
        text logits = {0}, labels = {0};
        stem = pool_format(&test->memory, "dump/%04d-%s", ROWS - row, made.rows.labels[row].id);
        add_values(test, &logits, made.logits[row], tokens.length * TINY_VOCABULARY, GGML_TYPE_BF16);
        text_add(&labels, tokens.tokens + 1, 4 * (tokens.length - 1));
        text_add(&labels, &(int32_t){-1}, 4);
        save(pool_format(&test->memory, "%s.bf16", stem), &logits);
        save(pool_format(&test->memory, "%s.labels.i32", stem), &labels);
    }
    assert_matches(test, 3e-4);
    write_string(pool_format(&test->memory, "%s.json", stem), "{\"logits\": {\"sha256\": \"00\"}}");
    assert_dump_refused(test, "has changed");
    run_ok(test, "printf x | dd of='%s.labels.i32' conv=notrunc", stem);
    assert_dump_refused(test, "the panels differ");
    run_ok(test, "truncate -s -%d '%s.bf16'", 2 * TINY_VOCABULARY, stem);
    assert_dump_refused(test, "one of the files is short");
    run_ok(test, "truncate -s -2 '%s.bf16'", stem);
    assert_dump_refused(test, "is short for row");
    long length = made.rows.rows[ROWS - 1].length;
    run_ok(test, "truncate -s %ld '%s.bf16'", 2 * length * (length - 1), stem);
    assert_dump_refused(test, "cannot be told apart");
    panel_free(&made.rows);
}

static void a_plan_with_a_file_for_each_rank(void **state) {
    fixture *test = *state;
    outputs made = run_model(test);
    run_ok(test, "snug panel export panel.json -o dump/plan.json");
    json_t *plan = json_load_file("dump/plan.json", 0, NULL), *files = json_array();
    json_object_set_new(plan, "bf16_files", files);
    for (int rank = 0; rank < 2; rank++) {
        text logits = {0};
        json_int_t positions = 0;
        for (int row = rank; row < ROWS; row += 2) {
            json_t *planned = json_array_get(json_object_get(plan, "rows"), row);
            json_object_set_new(planned, "bf16_rank", json_integer(rank));
            json_object_set_new(planned, "bf16_rank_offset", json_integer(positions));
            add_values(test, &logits, made.logits[row], made.rows.rows[row].length * TINY_VOCABULARY, GGML_TYPE_BF16);
            positions += made.rows.rows[row].length;
        }
        digest hash;
        assert_ok(test, hash_bytes(test->context, logits.bytes, logits.length, &hash));
        const char *path = pool_format(&test->memory, "rank-%d.bf16", rank);
        json_array_append_new(files, json_pack("{s:s, s:i, s:s, s:[I, i]}", "path", path, "rank", rank, "sha256",
                                               hash.hex, "shape", positions, TINY_VOCABULARY));
        save(path, &logits);
    }
    assert_int_equal(json_dump_file(plan, "dump/plan.json", 0), 0);
    json_decref(plan);
    double alone = measured_kld(test, "dump/plan.json model.gguf");
    assert_near(alone, 0, 3e-4);
    assert_near(measured_kld(test, "dump/plan.json model.gguf --panel panel.json"), alone, 0);
    measured_write_text(test, "other.jsonl", 2, 2);
    assert_refused(run(test, "snug compare dump/plan.json model.gguf --text other.jsonl"), "the panels differ");
    run_ok(test, "printf xyz | dd of=rank-1.bf16 conv=notrunc");
    assert_refused(run(test, "snug compare dump/plan.json model.gguf"), "rank-1.bf16 has changed");
    assert_refused(run(test, "truncate -s -2 rank-0.bf16; snug compare dump/plan.json model.gguf"), "is short");
    panel_free(&made.rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(safetensors_of_logits),
        TEST(only_the_scored_tail_of_each_row),
        TEST(hidden_states_with_their_head),
        TEST(hidden_states_take_the_scale_of_their_model),
        TEST(the_capture_hook),
        TEST(a_plan_with_a_file_for_each_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
