/* Fingerprints of made-up rows, whose true overlap is known. */
#include "gate/run.h"
#include "panel/fingerprint.h"
#include "panel/phrases.h"
#include "support/support.h"

#include <string.h>

enum { ROWS = 64, LENGTH = 256, VOCABULARY = 30000 };

/* The first `shared` rows are the same whatever the seed. */
static panel random_rows(fixture *test, uint64_t seed, int shared, int count) {
    token_row rows[ROWS];
    for (int i = 0; i < count; i++) {
        uint64_t random = random_stream(i < shared ? 0 : seed, i);
        int32_t *tokens = POOL_ARRAY(&test->memory, int32_t, LENGTH);
        for (int at = 0; at < LENGTH; at++)
            tokens[at] = (int32_t)random_below(&random, VOCABULARY);
        rows[i] = (token_row){tokens, LENGTH};
    }
    panel out;
    assert_ok(test, panel_from_rows(test->context, rows, NULL, count, VOCABULARY, NULL, &out));
    return out;
}

static fingerprint calibration_print(fixture *test) {
    panel calibration = random_rows(test, 0, ROWS, ROWS);
    fingerprint print;
    assert_ok(test, fingerprint_make(&test->memory, &calibration, &print));
    panel_free(&calibration);
    return print;
}

/* Frees the rows. */
static exposure measure(fixture *test, const fingerprint *print, panel rows) {
    exposure found;
    assert_ok(test, fingerprint_measure(&test->memory, print, &rows, &found));
    panel_free(&rows);
    return found;
}

static void the_overlap_is_the_share_that_was_seen(void **state) {
    fixture *test = *state;
    fingerprint print = calibration_print(test);
    static const int SHARED[] = {0, 1, 16, ROWS};
    for (size_t i = 0; i < COUNT_OF(SHARED); i++) {
        exposure found = measure(test, &print, random_rows(test, 1, SHARED[i], ROWS));
        assert_near(found.overlap, (double)SHARED[i] / ROWS, 0.03);
        assert_int_equal(found.rows_seen, SHARED[i]);
        assert_int_equal(found.label, SHARED[i] ? EXPOSURE_CALIBRATION_DOMAIN : EXPOSURE_HELD_OUT);
    }
}

static void without_evidence_it_is_unknown(void **state) {
    fixture *test = *state;
    fingerprint print = calibration_print(test);
    assert_int_equal(measure(test, &(fingerprint){0}, random_rows(test, 1, 0, ROWS)).label, EXPOSURE_UNKNOWN);
    assert_contains(measure(test, &print, random_rows(test, 1, 0, 1)).reason, "too short");
    panel rows = random_rows(test, 1, 0, ROWS);
    print.tokenizer_hash = (digest){"a"};
    rows.tokenizer_hash = (digest){"b"};
    assert_int_equal(measure(test, &print, rows).label, EXPOSURE_UNKNOWN);
}

/* Someone who knows twelve tokens of the text tries every thirteenth, in a row that is otherwise too short to test. */
static void it_does_not_give_up_the_next_token(void **state) {
    fixture *test = *state;
    fingerprint print = calibration_print(test);
    assert_true(8 * print.bytes <= 2 * ROWS * LENGTH);
    panel passage = random_rows(test, 0, 1, 1);
    int recognised = 0, places = LENGTH - print.gram;
    for (int at = 0; at < places; at++) {
        panel window;
        assert_ok(test, panel_from_rows(test->context, &(token_row){passage.rows->tokens + at, print.gram}, NULL, 1,
                                        VOCABULARY, NULL, &window));
        recognised += measure(test, &print, window).overlap > 0;
    }
    assert_int_in_range(recognised, 1, places / 8);
    panel_free(&passage);
}

static void it_survives_a_model_file_and_json(void **state) {
    fixture *test = *state;
    fingerprint print = calibration_print(test), read[2];
    model_writer writer = {.memory = {.context = test->context}};
    output_file file;
    model_file model;
    fingerprint_store(&print, &writer);
    assert_ok(test, output_open(test->context, "keys.gguf", &file) && model_write_header(&writer, &file) &&
                        output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    assert_ok(test, model_open(test->context, "keys.gguf", MODEL_HEADER_ONLY, &model) &&
                        fingerprint_load(&test->memory, &model, &read[0]));
    model_close(&model);
    json_t *stored = fingerprint_to_json(&print);
    json_array_append_new(test->kept, stored);
    assert_ok(test, fingerprint_from_json(&test->memory, stored, &read[1]));
    for (int i = 0; i < 2; i++)
        assert_near(measure(test, &read[i], random_rows(test, 0, ROWS, ROWS)).overlap, 1, 1e-12);
    json_object_set_new(stored, "tokens", json_integer(99999));
    assert_fails(test, fingerprint_from_json(&test->memory, stored, &read[1]), "damaged");
    json_object_set_new(stored, "version", json_integer(FINGERPRINT_VERSION + 1));
    assert_ok(test, fingerprint_from_json(&test->memory, stored, &read[1]));
    panel rows = random_rows(test, 0, ROWS, ROWS);
    assert_fails(test, rows_mark_seen(&test->memory, &rows, &read[1], (bool[ROWS]){0}, &(exposure){0}), "upgrade");
    assert_contains(measure(test, &read[1], rows).reason, "newer");
}

enum { PROMPT = 200, CHATS = 40 };

/* One prompt, then `own` tokens that depend on `first` plus the row's number. An edit changes the last of them. */
static panel chats(fixture *test, int first, int own, bool edited) {
    token_row rows[CHATS];
    for (int i = 0; i < CHATS; i++) {
        uint64_t shared = 1, random = random_stream(2, first + i);
        int32_t *tokens = POOL_ARRAY(&test->memory, int32_t, PROMPT + own);
        for (int at = 0; at < PROMPT + own; at++)
            tokens[at] = (int32_t)random_below(at < PROMPT ? &shared : &random, VOCABULARY - 1);
        tokens[PROMPT + own - 1] += edited;
        rows[i] = (token_row){tokens, PROMPT + own};
    }
    panel out;
    assert_ok(test, panel_from_rows(test->context, rows, NULL, CHATS, VOCABULARY, NULL, &out));
    return out;
}

/* Frees the rows, of which the first `expected` must be the seen ones. */
static void assert_seen(fixture *test, const fingerprint *print, panel rows, size_t expected) {
    bool seen[ROWS] = {0};
    assert_ok(test, rows_mark_seen(&test->memory, &rows, print, seen, &(exposure){0}));
    for (size_t i = 0; i < rows.count; i++)
        assert_int_equal(seen[i], i < expected);
    panel_free(&rows);
}

static void a_shared_prompt_makes_no_row_seen(void **state) {
    fixture *test = *state;
    static const int OWN[] = {2, 20, 120, 240};
    for (size_t i = 0; i < COUNT_OF(OWN); i++) {
        panel calibration = chats(test, 0, OWN[i], false);
        fingerprint print;
        assert_ok(test, fingerprint_make(&test->memory, &calibration, &print));
        assert_seen(test, &print, calibration, CHATS);
        assert_seen(test, &print, chats(test, CHATS, OWN[i], false), 0);
        for (int row = 0; row < CHATS; row++) {
            panel all = chats(test, CHATS, OWN[i], false), alone;
            assert_ok(test, panel_from_rows(test->context, &all.rows[row], NULL, 1, VOCABULARY, NULL, &alone));
            panel_free(&all);
            assert_seen(test, &print, alone, 0);
        }
        if (OWN[i] > print.gram)
            assert_seen(test, &print, chats(test, 0, OWN[i], true), CHATS);
        if (OWN[i] > 16 * print.gram) /* so long that each row has sampled n-grams of its own */
            assert_seen(test, &print, chats(test, CHATS - 15, OWN[i], false), 15);
    }
}

static void a_text_that_calibration_repeats_is_seen(void **state) {
    fixture *test = *state;
    panel once = random_rows(test, 0, 1, 1), thrice;
    token_row row = once.rows[0];
    fingerprint print;
    assert_ok(test, panel_from_rows(test->context, (token_row[]){row, row, row}, NULL, 3, VOCABULARY, NULL, &thrice) &&
                        fingerprint_make(&test->memory, &thrice, &print));
    panel_free(&thrice);
    panel_free(&once);
    assert_seen(test, &print, random_rows(test, 1, 1, 8), 1);
}

static void a_text_of_nothing_but_repeats_is_seen(void **state) {
    fixture *test = *state;
    panel calibration = chats(test, 0, 0, false);
    fingerprint print;
    assert_ok(test, fingerprint_make(&test->memory, &calibration, &print));
    assert_seen(test, &print, calibration, CHATS);
}

/* Unless a sampled n-gram covers it, a secret changes no bit, and so nothing can confirm a guess at it. */
static void most_short_secrets_leave_no_trace(void **state) {
    fixture *test = *state;
    enum { SECRETS = 64 };
    fingerprint prints[SECRETS];
    int alike = 0;
    for (int i = 0; i < SECRETS; i++) {
        panel calibration = chats(test, 0, 2, false);
        ((int32_t *)calibration.rows[0].tokens)[PROMPT + 1] = i;
        assert_ok(test, fingerprint_make(&test->memory, &calibration, &prints[i]));
        panel_free(&calibration);
        alike += i && memcmp(prints[i].bits, prints[i - 1].bits, prints[i].bytes) == 0;
    }
    assert_true(alike > SECRETS * 3 / 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_overlap_is_the_share_that_was_seen),  TEST(a_shared_prompt_makes_no_row_seen),
        TEST(a_text_that_calibration_repeats_is_seen), TEST(a_text_of_nothing_but_repeats_is_seen),
        TEST(most_short_secrets_leave_no_trace),       TEST(without_evidence_it_is_unknown),
        TEST(it_does_not_give_up_the_next_token),      TEST(it_survives_a_model_file_and_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
