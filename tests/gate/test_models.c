/* `snug gate` on models: running text, and the three ways to score a decision. */
#include "support/gate_support.h"
#include "support/tiny_model.h"

#include "base/random.h"
#include "engine/logits.h"
#include "replay/replay.h"

#include <stdio.h>
#include <string.h>

#define TEXT "--text " SOURCE_FOLDER "/data/held-out -c 32 --tokens 1024"

enum { WIDTH = 64, POINTER_SIZE = 8 };

static void write_models(fixture *test) {
    tiny_model_write(test, "exact.gguf", (tiny_model_options){.width = WIDTH});
    tiny_model_write(test, "q8.gguf", (tiny_model_options){.width = WIDTH, .type = GGML_TYPE_Q8_0});
    tiny_model_write(test, "q4.gguf", (tiny_model_options){.width = WIDTH, .type = GGML_TYPE_Q4_0});
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.005, \"top1\": 0.8}}");
}

static void text_passes_or_fails_by_the_rule(void **state) {
    write_models(*state);
    json_t *result = run_for_verdict(*state, "PASS", "gate exact.gguf exact.gguf --rule kev --tokens 1024");
    assert_near(snug_result_number(result, "statistics.kld.max"), 0, 0);
    assert_red(result, "swapped_context");
    assert_red(result, "damaged_tensor");
    assert_check(result, "repeat", "PASS");

    result = run_for_verdict(*state, "FAIL", "gate exact.gguf q4.gguf --rule rule.json " TEXT);
    json_t *compared = printed_json(*state, run_ok(*state, "snug compare exact.gguf q4.gguf --json " TEXT));
    double worst = snug_result_number(result, "worst_rows.0.kld");
    assert_true(json_equal(result_get(result, "statistics.kld"), result_get(compared, "candidates.0.kld")));
    assert_near(snug_result_number(result, "worst_rows.0.engine.kld"), worst, 0.1 * worst);
    assert_true(snug_result_number(result, "worst_rows.0.engine.kld") != worst);

    result = run_for_verdict(*state, "PASS", "gate exact.gguf q8.gguf --rule rule.json --engine " TEXT);
    assert_contains(snug_result_string(result, "arithmetic"), "libllama");
    assert_red(result, "damaged_tensor");
}

static void captures_serve_on_either_side(void **state) {
    write_models(*state);
    run_ok(*state, "snug capture exact.gguf -o exact.ref " TEXT " && snug capture q8.gguf -o q8.ref " TEXT);
    assert_check(run_for_verdict(*state, "PASS", "gate exact.ref q8.gguf --rule rule.json"), "engine", "PASS");
    json_t *result = run_for_verdict(*state, "PASS", "gate exact.ref q8.ref --rule rule.json");
    assert_red(result, "swapped_context");
    assert_check(result, "engine", "SKIPPED");
}

static void a_stored_side_has_no_rows_to_spare(void **state) {
    write_models(*state);
    write_string("one.jsonl", "{\"text\": \"The ferry leaves at noon.\"}\n");
    run_ok(*state, "sed s/ferry/train/ one.jsonl | cat one.jsonl - > two.jsonl");
    run_ok(*state, "for n in one two; do snug capture exact.gguf --text $n.jsonl -o $n.ref || exit; done");
    assert_refused(run(*state, "snug gate one.ref two.ref --rule kev"),
                   "two.ref holds 2 rows and the reference only 1");
    assert_refused(run(*state, "snug gate two.ref one.ref --rule kev"), "the panels differ");
    write_decisions("rows.jsonl", 1, "?", "\"labels\": [\"a\", \"b\"]");
    write_string("two.probs", "{\"id\": \"q0\", \"probs\": [1, 0]}\n{\"id\": \"q1\", \"probs\": [1, 0]}\n");
    static const char *const SIDES[] = {"exact.gguf two.probs", "two.probs exact.gguf"};
    for (size_t i = 0; i < COUNT_OF(SIDES); i++)
        assert_refused(run(*state, "snug gate %s --rule kev --decisions rows.jsonl", SIDES[i]),
                       "rows.jsonl lacks 1 of the 2 rows of two.probs");
}

static void calibration_text_cannot_pass(void **state) {
    write_models(*state);
    json_t *result = run_for_verdict(*state, "INCONCLUSIVE",
                                     "gate exact.gguf q8.gguf --rule rule.json " TEXT " --calibration " SOURCE_FOLDER
                                     "/data/held-out");
    assert_check(result, "kld.mean", "PASS");
    assert_check(result, "unseen_rows", "INCONCLUSIVE");
    json_t *compared = printed_json(*state, run_ok(*state, "snug compare exact.gguf q8.gguf --json " TEXT
                                                           " --calibration " SOURCE_FOLDER "/data/held-out"));
    assert_true(json_equal(result_get(result, "exposure"), result_get(compared, "candidates.0.overlap")));
}

static void write_orders(const char *path, int first, int count) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (int i = first; i < first + count; i++)
        fprintf(
            file,
            "{\"text\": \"You take the orders of a small bakery by the harbour. Read what the caller wants, and say "
            "whether it can be ready by noon. Be brief, and never promise rye bread.\\nCaller: %d rolls, "
            "please.\\nYes.\"}\n",
            7919 * i);
    assert_int_equal(fclose(file), 0);
}

static void a_shared_system_prompt_makes_no_row_seen(void **state) {
    write_models(*state);
    write_orders("old.jsonl", 1, 40);
    write_orders("new.jsonl", 41, 12);
    write_orders("one.jsonl", 41, 1);
    run_ok(*state, "snug fit exact.gguf --bpw 8 --calibration old.jsonl -o fitted.gguf");
    static const char *const CASES[][2] = {
        {"fitted.gguf --text new.jsonl", "no row is known"},
        {"fitted.gguf --text new.jsonl -c 64", "no row is known"},
        {"fitted.gguf --text one.jsonl", "no row is known"},
        {"fitted.gguf --text old.jsonl", "every row"},
        {"q8.gguf --text new.jsonl --calibration old.jsonl", "no row is known"},
        {"q8.gguf --text old.jsonl --chosen-on old.jsonl", "every row"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_contains(run(*state, "snug gate exact.gguf %s --rule rule.json --json", CASES[i][0]).out, CASES[i][1]);
}

static void nan_fails_a_candidate_and_refuses_a_reference(void **state) {
    write_models(*state);
    run_ok(*state, "cp exact.gguf broken.gguf");
    damage_with_nan(*state, "broken.gguf", "blk.1.ffn_up.weight");
    /* Rounding activations to 8 bits hides this one from libllama. */
    damage_with_nan(*state, "q8.gguf", "blk.1.ffn_up.weight");
    write_decisions("rows.jsonl", 4, "?", "\"labels\": [\"a\", \"b\"]");
    run_ok(*state, "cp broken.gguf 'model NaN.gguf'; cp exact.gguf model; cp exact.gguf NaN.gguf");
    run_for_verdict(*state, "PASS", "gate exact.gguf NaN.gguf --rule rule.json " TEXT);
    static const char *const ROWS[] = {TEXT, TEXT " --engine", "--decisions rows.jsonl"};
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        assert_check(run_for_verdict(*state, "FAIL", "gate exact.gguf q8.gguf --rule kev %s", ROWS[i]), "finite",
                     "FAIL");
        assert_refused(run(*state, "snug gate broken.gguf exact.gguf --rule kev %s", ROWS[i]), "NaN");
        assert_refused(run(*state, "snug gate broken.gguf broken.gguf --rule kev %s", ROWS[i]), "NaN");
        assert_refused(run(*state, "snug gate 'model NaN.gguf' model --rule kev %s", ROWS[i]), "NaN");
    }
    json_t *placed = run_for_verdict(*state, "FAIL", "gate exact.gguf \"$PWD/broken.gguf\" --rule kev " TEXT);
    const char *note = snug_result_string(find_named(result_get(placed, "checks"), "finite"), "note");
    assert_contains(note, "broken.gguf");
    assert_null(strchr(note, '/'));
    assert_refused(run(*state, "snug gate exact.gguf typo.gguf --rule kev --decisions rows.jsonl"), "cannot read");
    assert_refused(run(*state, "snug capture exact.gguf " TEXT
                               " -o e.ref && snug gate e.ref exact.gguf --rule kev --decisions rows.jsonl"),
                   "e.ref is a capture");
    run_ok(*state, "llama-gguf-split --split-max-tensors 15 broken.gguf parts");
    assert_check(run_for_verdict(*state, "FAIL", "gate exact.gguf parts-00002-of-00002.gguf --rule kev " TEXT),
                 "finite", "FAIL");
}

/* The first option's probability in the only row of rows.jsonl, by replay and by libllama. */
static void assert_first_probability(fixture *test, const char *flags, double expected) {
    for (int engine = 0; engine < 2; engine++) {
        outcome ran = run(test, "snug gate exact.gguf exact.gguf --rule kev --decisions rows.jsonl --json %s %s", flags,
                          engine ? "--engine" : "");
        assert_int_equal(strstr(snug_result_string(printed_json(test, ran), "arithmetic"), "libllama") != NULL, engine);
        assert_near(snug_result_number(printed_json(test, ran), "worst_rows.0.probs.0"), expected,
                    engine ? 5e-3 : 1e-4);
    }
}

static double log_likelihood(fixture *test, const int32_t *tokens, int64_t length, int64_t from) {
    float *logits = POOL_ARRAY(&test->memory, float, length *TINY_VOCABULARY);
    model_file model;
    assert_ok(test, model_open(test->context, "exact.gguf", MODEL_WITH_DATA, &model) &&
                        engine_row_logits(test->context, &model, (token_row){tokens, length}, TINY_VOCABULARY, logits));
    model_close(&model);
    double sum = 0;
    for (int64_t at = from; at < length; at++) {
        double mass = 0;
        for (int token = 0; token < TINY_VOCABULARY; token++)
            mass += exp((double)logits[(at - 1) * TINY_VOCABULARY + token]);
        sum += logits[(at - 1) * TINY_VOCABULARY + tokens[at]] - log(mass);
    }
    return sum;
}

static double first_of_two(double first, double second) {
    return 1 / (1 + exp(second - first));
}

static void labels_and_likelihoods_follow_libllama(void **state) {
    fixture *test = *state;
    write_models(test);
    enum { X = TINY_FIRST_BYTE + 'X', Y, Z };
    write_string("rows.jsonl", "{\"id\": 1, \"prompt\": \"ZZ\", \"labels\": [\"X\", \"Y\"]}");
    assert_first_probability(test, "",
                             first_of_two(log_likelihood(test, (int32_t[]){TINY_BOS, Z, Z, X}, 4, 3),
                                          log_likelihood(test, (int32_t[]){TINY_BOS, Z, Z, Y}, 4, 3)));
    write_string("rows.jsonl", "{\"id\": 1, \"prompt\": \"ZZ\", \"options\": [\"XY\", \"YX\"]}");
    assert_first_probability(test, "",
                             first_of_two(log_likelihood(test, (int32_t[]){TINY_BOS, Z, Z, X, Y}, 5, 3),
                                          log_likelihood(test, (int32_t[]){TINY_BOS, Z, Z, Y, X}, 5, 3)));
}

typedef struct {
    float query[POINTER_SIZE][WIDTH], key[POINTER_SIZE][WIDTH], query_bias[POINTER_SIZE], key_bias[POINTER_SIZE];
} head_weights;

static head_weights write_head(void) {
    static const char HEADER[] =
        "{\"q.weight\": {\"dtype\": \"F32\", \"shape\": [8, 64], \"data_offsets\": [0, 2048]},"
        "\"k.weight\": {\"dtype\": \"F32\", \"shape\": [8, 64], \"data_offsets\": [2048, 4096]},"
        "\"q.bias\": {\"dtype\": \"F32\", \"shape\": [8], \"data_offsets\": [4096, 4128]},"
        "\"k.bias\": {\"dtype\": \"F32\", \"shape\": [8], \"data_offsets\": [4128, 4160]}}";
    float values[sizeof(head_weights) / sizeof(float)];
    uint64_t random = 1, length = strlen(HEADER);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = 0.5 * random_normal(&random);
    uint8_t bytes[sizeof length + sizeof HEADER - 1 + sizeof values];
    memcpy(mempcpy(mempcpy(bytes, &length, sizeof length), HEADER, length), values, sizeof values);
    write_bytes("head.safetensors", bytes, sizeof bytes);
    head_weights head;
    memcpy(&head, values, sizeof head);
    return head;
}

static double pointer_logit(const head_weights *head, const float *option, const float *decide) {
    double z = 0;
    for (int i = 0; i < POINTER_SIZE; i++) {
        double key = head->key_bias[i], query = head->query_bias[i];
        for (int j = 0; j < WIDTH; j++) {
            key += head->key[i][j] * option[j];
            query += head->query[i][j] * decide[j];
        }
        z += key * query / 16;
    }
    return z / 2.40605;
}

static void a_pointer_head_reads_the_marked_hidden_states(void **state) {
    fixture *test = *state;
    write_models(test);
    head_weights head = write_head();
    enum { X = TINY_FIRST_BYTE + 'X', Y };
    float hidden[6][WIDTH] = {0};
    token_row row = {(int32_t[]){TINY_BOS, X, TINY_TURN_START, Y, TINY_TURN_START, TINY_EOS}, 6};
    model_file model;
    assert_ok(test, model_open(test->context, "exact.gguf", MODEL_WITH_DATA, &model));
    replay *replayed = replay_open(test->context, &model, &(replay_settings){0});
    assert_ok(test,
              replayed && replay_run(replayed, &(replay_job){.rows = &row, .count = 1, .hidden = &(float *){*hidden}}));
    replay_close(replayed);
    model_close(&model);

    double expected =
        first_of_two(pointer_logit(&head, hidden[2], hidden[5]), pointer_logit(&head, hidden[4], hidden[5]));
    assert_true(fabs(expected - 0.5) > 0.02 && fabs(expected - 0.5) < 0.49);
    write_string("rows.jsonl", "{\"id\": 1, \"prompt\": \"X<|im_start|>Y<|im_start|><|im_end|>\","
                               " \"marks\": {\"options\": \"<|im_start|>\", \"decide\": \"<|im_end|>\"}}");
    assert_first_probability(test, "--pointer-head head.safetensors", expected);
    write_string("rows.jsonl",
                 "{\"id\": 1, \"prompt\": [0, 92, 2, 93, 2, 3], \"marks\": {\"options\": [2, 4], \"decide\": 5}}");
    assert_first_probability(test, "--pointer-head head.safetensors", expected);
    /* Twice the temperature takes the root of the odds. */
    assert_first_probability(test, "--pointer-head head.safetensors --temperature 4.8121",
                             1 / (1 + sqrt(1 / expected - 1)));
    assert_refused(run(test, "snug gate exact.gguf exact.gguf --rule kev --decisions rows.jsonl"), "--pointer-head");
}

static void decisions_with_red_arms_and_a_stored_side(void **state) {
    fixture *test = *state;
    write_models(test);
    write_decisions("rows.jsonl", 12, " yes?", "\"options\": [\"a\", \"bb\", \"c\"]");
    write_decisions("negated.jsonl", 4, " no!", "\"options\": [\"a\", \"bb\", \"c\"]");
    json_t *result = run_for_verdict(
        test, "PASS",
        "gate exact.gguf exact.gguf --rule kev --decisions rows.jsonl --red not=negated.jsonl --rows oracle.jsonl");
    assert_red(result, "swapped_context");
    assert_red(result, "damaged_tensor");
    assert_red(result, "not");
    run_for_verdict(test, "INCONCLUSIVE",
                    "gate exact.gguf exact.gguf --rule kev --decisions rows.jsonl --red rows.jsonl");

    result = run_for_verdict(test, "FAIL", "gate exact.gguf q4.gguf --rule kev --decisions rows.jsonl");
    json_t *stored = run_for_verdict(test, "FAIL", "gate oracle.jsonl q4.gguf --rule kev --decisions rows.jsonl");
    assert_true(json_equal(json_object_get(result, "statistics"), json_object_get(stored, "statistics")));
    run_for_verdict(test, "PASS", "gate exact.gguf oracle.jsonl --rule kev --decisions rows.jsonl");
    assert_refused(run(test, "snug gate oracle.jsonl q4.gguf --rule kev"), "--decisions");
}

static void bad_decision_rows_are_refused(void **state) {
    static const char *const CASES[][2] = {
        {"{\"id\": 1, \"prompt\": \"x\", \"labels\": [\"X\", \"XYZ\"]}", "line 1: label 2 is 3 tokens"},
        {"{\"id\": 1, \"prompt\": \"x\", \"options\": [\"X\"]}", "2 to 4096 options"},
        {"{\"id\": 1, \"prompt\": \"x\", \"options\": [\"X\", \"\"]}", "empty"},
        {"{\"id\": 1, \"prompt\": [9999], \"labels\": [4, 5]}", "from 0 to 383"},
        {"{\"id\": 1, \"labels\": [4, 5]}", "`prompt`"},
        {"{\"id\": 1, \"prompt\": [4, 5], \"marks\": {\"options\": [0, 2], \"decide\": 1}}", "from 0 to 1"},
        {"{\"id\": 1, \"prompt\": [4], \"labels\": [4, 5]}\n{\"id\": \"1\", \"prompt\": [4], \"labels\": [4, 5]}",
         "twice"},
        {"\n", "no decision rows"},
    };
    write_models(*state);
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        write_string("rows.jsonl", CASES[i][0]);
        assert_refused(run(*state, "snug gate exact.gguf q8.gguf --rule kev --decisions rows.jsonl"), CASES[i][1]);
    }
}

/* The red arms have fewer positions than this bound. */
static void a_count_of_flips_can_pass(void **state) {
    write_models(*state);
    write_string("rule.json", "{\"bounds\": {\"flips\": 30}}");
    json_t *result = run_for_verdict(*state, "PASS", "gate exact.gguf q8.gguf --rule rule.json " TEXT);
    assert_red(result, "swapped_context");
    assert_red(result, "damaged_tensor");
    /* No domain has this many positions, so nothing could break the rule. */
    write_string("rule.json", "{\"domains\": {\"code\": {\"flips\": 500}}}");
    result = run_for_verdict(*state, "INCONCLUSIVE", "gate exact.gguf q8.gguf --rule rule.json " TEXT);
    assert_check(result, "red_arms", "INCONCLUSIVE");
}

static void an_empty_candidate_is_called_empty(void **state) {
    write_models(*state);
    assert_refused(run(*state, "touch empty.gguf; snug gate exact.gguf empty.gguf --rule kev " TEXT),
                   "empty.gguf is empty");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(text_passes_or_fails_by_the_rule),
        TEST(captures_serve_on_either_side),
        TEST(a_stored_side_has_no_rows_to_spare),
        TEST(calibration_text_cannot_pass),
        TEST(a_shared_system_prompt_makes_no_row_seen),
        TEST(nan_fails_a_candidate_and_refuses_a_reference),
        TEST(labels_and_likelihoods_follow_libllama),
        TEST(a_pointer_head_reads_the_marked_hidden_states),
        TEST(decisions_with_red_arms_and_a_stored_side),
        TEST(bad_decision_rows_are_refused),
        TEST(a_count_of_flips_can_pass),
        TEST(an_empty_candidate_is_called_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
