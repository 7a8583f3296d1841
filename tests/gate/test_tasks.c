/* Rows with an answer: accuracy and its intervals, chats, and replies that are generated. */
#include "support/gate_support.h"
#include "support/templated_model.h"
#include "support/tiny_model.h"

#include "engine/chat_parser.h"
#include "gate/decisions/decision.h"

#include <stdio.h>
#include <string.h>

#define TOOLS                                                                                                          \
    "\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"tide\", \"parameters\": {\"type\": \"object\", "  \
    "\"properties\": {\"port\": {\"type\": \"string\"}, \"day\": {\"type\": \"number\"}}, "                            \
    "\"required\": [\"port\", \"day\"]}}}]"
#define QUESTION "{\"role\": \"user\", \"content\": \"When is high water?\"}"
#define CALL(arguments) "<tool_call>\n{\"name\": \"tide\", \"arguments\": " arguments "}\n</tool_call>"

static const char CALLING_TEMPLATE[] =
    "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t | tojson }}\n{% endfor %}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role + '\\n' }}{{ m.content }}{% if m.tool_calls %}"
    "{% for c in m.tool_calls %}{{ '<tool_call>\\n' }}{\"name\": \"{{ c.function.name }}\", \"arguments\": "
    "{{ c.function.arguments | tojson }}}{{ '\\n</tool_call>' }}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/* A stored side that takes the first option, but for the rows from `first` to `end`. */
static void write_side(const char *path, int count, int first, int end) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (int i = 0; i < count; i++)
        fprintf(file, "{\"id\": \"q%d\", \"probs\": %s}\n", i, i >= first && i < end ? "[0.2, 0.8]" : "[0.9, 0.1]");
    assert_int_equal(fclose(file), 0);
}

/* Of the sides a and b, where the first option is right. */
static slice_statistics score_sides_of(fixture *test, int count, int rows_in_a_document) {
    decision_list list = {POOL_ARRAY(&test->memory, decision, count), count};
    panel rows = {.labels = POOL_ARRAY(&test->memory, row_label, count), .count = count};
    for (int i = 0; i < count; i++) {
        rows.labels[i] = (row_label){pool_format(&test->memory, "q%d", i), "all",
                                     .document = pool_format(&test->memory, "%d", i / rows_in_a_document)};
        list.rows[i] = (decision){rows.labels[i], .option_count = 2};
    }
    answer_file files[2];
    assert_ok(test, answers_load(&test->memory, "a", &files[0]) && answers_load(&test->memory, "b", &files[1]));
    evidence found;
    slice_statistics all = {0};
    assert_ok(test, answers_compare(&test->memory, &rows, files[0].answers, files[1].answers, &found) &&
                        answers_mark(&test->memory, list, files[0].answers, files[1].answers, &found) &&
                        statistics_compute(test->context, &found, (slice_filter){0}, &(summary_request){0}, 0, &all));
    return all;
}

static void assert_share(const slice_statistics *all, const char *key, double mean, double low, double high) {
    size_t i = 0;
    while (strcmp(STATISTICS[i].key, key) != 0)
        i++;
    assert_near(all->values[i].mean, mean, 1e-12);
    assert_near(all->values[i].low, low, 1e-4);
    assert_near(all->values[i].high, high, 1e-4);
}

static void shares_have_their_textbook_intervals(void **state) {
    write_side("a", 100, 0, 10);
    write_side("b", 100, 4, 24);
    slice_statistics all = score_sides_of(*state, 100, 1);
    assert_share(&all, "accuracy_reference", 0.9, 0.8256, 0.9448);
    assert_share(&all, "accuracy", 0.8, 0.7112, 0.8666);
    assert_share(&all, "accuracy_drop", 0.1, 0.0142, 0.1818);
    /* No error in ten documents does not rule errors out, however many rows each has. */
    write_side("a", 100, 0, 0);
    write_side("b", 100, 0, 0);
    all = score_sides_of(*state, 100, 10);
    assert_share(&all, "accuracy", 1, 0.7225, 1);
    assert_share(&all, "accuracy_drop", 0, -0.2310, 0.2310);
}

static tokenizer *open_words(fixture *test, const char *path) {
    model_file model;
    assert_ok(test, model_open(test->context, path, MODEL_HEADER_ONLY, &model));
    tokenizer *words = tokenizer_open(test->context, &model);
    model_close(&model);
    assert_ok(test, words);
    return words;
}

static decision_list load(fixture *test, const tokenizer *words, const char *lines) {
    decision_list list;
    write_string("rows.jsonl", lines);
    assert_ok(test, decisions_load(&test->memory, "rows.jsonl", words, &list));
    return list;
}

static void an_answer_is_an_option_its_spelling_or_its_place(void **state) {
    fixture *test = *state;
    templated_model_write(test, "m.gguf", CALLING_TEMPLATE);
    tokenizer *words = open_words(test, "m.gguf");
    decision_list list = load(test, words,
                              "{\"prompt\": \"?\", \"options\": [\" no\", \" yes\"], \"answer\": \"yes\"}\n"
                              "{\"prompt\": \"?\", \"labels\": [\"1\", \"2\"], \"answer\": 1}\n"
                              "{\"prompt\": \"?\", \"labels\": [\"a\", \"b\"], \"answer\": 1}\n"
                              "{\"prompt\": \"?\", \"labels\": [\"a\", \"b\"], \"answer\": \"c\"}\n"
                              "{\"prompt\": \"?\", \"labels\": [\"a\", \"b\"], \"answer\": null}\n"
                              "{\"messages\": [" QUESTION
                              ", {\"role\": \"assistant\", \"content\": \"b\"}], \"labels\": [\"a\", \"b\"]}\n");
    const int64_t expected[] = {1, 0, 1, ANSWER_IS_NO_OPTION, NO_ANSWER, 1};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_int_equal(list.rows[i].right_option, expected[i]);
    assert_string_equal(list.rows[5].label.id, "rows.jsonl:6");
    text prompt = {0};
    tokenizer_decode(words, list.rows[5].prompt.tokens, list.rows[5].prompt.length, &prompt);
    assert_string_equal(prompt.bytes, "<s><|im_start|>user\nWhen is high water?<|im_end|>\n<|im_start|>assistant\n");
    text_free(&prompt);
    tokenizer_close(words);
}

static void the_server_parses_calls_and_equal_ones_match(void **state) {
    fixture *test = *state;
    enum { SAME = MARK_RIGHT | MARK_VALID_CALLS | MARK_SAME_CALLS };
    static const char *const TEXTS[] = {CALL("{\"port\": \"Cork\", \"day\": 2}"),
                                        CALL("{\"day\": 2.0, \"port\":\"Cork\"}"),
                                        CALL("{\"port\": \"Cobh\", \"day\": 2}"),
                                        CALL("{\"port\": \"Cork\"}"),
                                        CALL("{\"port\": Cork}"),
                                        "At noon.",
                                        "",
                                        CALL("{\"port\": \"Cork\", \"day\": 2}")};
    static const unsigned MARKS[] = {SAME, SAME, MARK_VALID_CALLS, 0, 0, 0, 0, SAME};
    templated_model_write(test, "m.gguf", CALLING_TEMPLATE);
    tokenizer *words = open_words(test, "m.gguf");
    decision_list list = load(test, words,
                              "{\"messages\": [" QUESTION "], " TOOLS ", \"answer\": {\"name\": \"tide\", "
                              "\"arguments\": \"{\\\"port\\\": \\\"Cork\\\", \\\"day\\\": 2}\"}}");
    json_t *request = json_loads(list.rows->chat, 0, NULL);
    chat_parser *parser = chat_parser_open(words, (snug_strings){TEXTS, COUNT_OF(TEXTS)});
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++) {
        json_t *message = chat_parse(parser, request, i);
        reply said = {TEXTS[i], .stopped = true};
        answer given = {.said = &said};
        evidence found = {0};
        assert_ok(test, message &&
                            reply_from_message(&test->memory, message, json_object_get(request, "tools"), &said) &&
                            answers_compare(&test->memory, &(panel){.count = 1}, &given, &given, &found) &&
                            answers_mark(&test->memory, list, &given, &given, &found));
        assert_int_equal(found.options ? found.options->candidate_marks : ~0U, MARKS[i]);
        json_decref(message);
    }
    chat_parser_close(parser);
    json_decref(request);
    tokenizer_close(words);
}

/* task.jsonl, where each row's answer is the option that exact.gguf chooses. */
static void write_answered_rows(fixture *test, int count) {
    tiny_model_write(test, "exact.gguf", (tiny_model_options){.width = 64, .layers = 1});
    tiny_model_write(test, "other.gguf", (tiny_model_options){.width = 64, .layers = 1, .seed = 9});
    write_decisions("rows.jsonl", count, "?", "\"labels\": [\"a\", \"b\", \"c\", \"d\"], \"answer\": 0");
    run_ok(test, "snug compare exact.gguf exact.gguf --decisions rows.jsonl --rows chosen.jsonl");
    FILE *rows = fopen("rows.jsonl", "r"), *chosen = fopen("chosen.jsonl", "r"), *out = fopen("task.jsonl", "w");
    for (int i = 0; i < count; i++) {
        json_t *row = json_loadf(rows, JSON_DISABLE_EOF_CHECK, NULL);
        json_t *choice = json_loadf(chosen, JSON_DISABLE_EOF_CHECK, NULL);
        assert_int_equal(json_object_set(row, "answer", json_object_get(choice, "reference_option")), 0);
        json_dumpf(row, out, 0);
        fputc('\n', out);
        json_decref(row);
        json_decref(choice);
    }
    assert_int_equal(fclose(rows) | fclose(chosen) | fclose(out), 0);
}

static void a_rule_bounds_accuracy_and_its_drop(void **state) {
    write_answered_rows(*state, 40);
    write_string("rule.json", "{\"bounds\": {\"accuracy\": 0.85, \"accuracy_drop\": 0.1}}");
    write_string("strict.json", "{\"bounds\": {\"accuracy_drop\": 0.02}}");
    json_t *result =
        run_for_verdict(*state, "PASS", "gate exact.gguf exact.gguf --rule rule.json --decisions task.jsonl");
    assert_near(snug_result_number(result, "statistics.accuracy_reference"), 1, 0);
    result =
        run_for_verdict(*state, "INCONCLUSIVE", "gate exact.gguf exact.gguf --rule strict.json --decisions task.jsonl");
    assert_near(snug_result_number(result, "checks.0.rows_needed"), 137, 10);
    result = run_for_verdict(*state, "FAIL", "gate exact.gguf other.gguf --rule rule.json --decisions task.jsonl");
    assert_near(snug_result_number(result, "statistics.accuracy"), snug_result_number(result, "statistics.top1"),
                1e-12);
    json_t *compared = printed_json(
        *state, run_ok(*state, "snug compare exact.gguf exact.gguf other.gguf --decisions task.jsonl --json"));
    assert_true(json_equal(result_get(compared, "candidates.1.statistics"), result_get(result, "statistics")));
    assert_int_equal(json_dump_file(compared, "compared.json", 0), 0);
    const char *card = run_ok(*state, "snug report compared.json -o card.md -o page.html > log && cat card.md").out;
    assert_contains(card, "| exact.gguf | Accuracy | 100.0% (91.2% to 100.0%) |");
    assert_contains(card, "| other.gguf | 40 |");
    assert_contains(card, "snug compare exact.gguf exact.gguf other.gguf --decisions PRIVATE");

    assert_refused(run(*state, "snug gate exact.gguf other.gguf --rule rule.json --tokens 64"),
                   "needs rows with an answer");
    write_decisions("bare.jsonl", 2, "?", "\"labels\": [\"a\", \"b\"]");
    assert_refused(run(*state, "snug gate exact.gguf other.gguf --rule rule.json --decisions bare.jsonl"),
                   "has an `answer`");
    write_decisions("stray.jsonl", 2, "?", "\"labels\": [\"a\", \"b\"], \"answer\": \"z\"");
    assert_refused(run(*state, "snug gate exact.gguf other.gguf --rule rule.json --decisions stray.jsonl"),
                   "none of its options");
    assert_contains(run_ok(*state, "snug compare exact.gguf other.gguf --decisions stray.jsonl").err,
                    "none of their options");
}

static void fit_searches_on_one_half_and_is_judged_on_the_other(void **state) {
    write_answered_rows(*state, 80);
    write_string("rule.json", "{\"bounds\": {\"accuracy_drop\": 0.3}}");
    json_t *result = run_for_verdict(*state, "PASS",
                                     "fit exact.gguf --rule rule.json --decisions task.jsonl --types q4_0,q8_0 "
                                     "--tokens 256 --row-length 32 --held-out-tokens 128 -o small.gguf");
    assert_near(snug_result_number(result, "decisions.statistics.rows"), 40, 0);
    assert_near(snug_result_number(result, "decisions.statistics.accuracy_reference"), 1, 0);
    json_t *gated =
        run_for_verdict(*state, "PASS", "gate exact.gguf small.gguf --rule rule.json --decisions task.jsonl");
    assert_near(snug_result_number(gated, "unseen.rows"), 40, 0);
    assert_true(json_equal(result_get(gated, "unseen.checks"), result_get(result, "checks")));
    assert_refused(run(*state, "snug fit exact.gguf --bpw 8 --decisions task.jsonl"), "add --rule");
}

static void replies_are_generated_and_stay_out_of_the_json(void **state) {
    tiny_model_write(*state, "exact.gguf", (tiny_model_options){.width = 64, .layers = 1});
    tiny_model_write(*state, "other.gguf", (tiny_model_options){.width = 64, .layers = 1, .seed = 9});
    write_string("rows.jsonl", "{\"messages\": [" QUESTION "], \"answer\": \"At noon.\", \"max_tokens\": 6}\n"
                               "{\"prompt\": \"High water is at\", \"answer\": \"noon\", \"max_tokens\": 6}\n");
    write_string("rule.json", "{\"bounds\": {\"exact_match\": 0.9}}");
    json_t *result =
        run_for_verdict(*state, "FAIL", "gate exact.gguf other.gguf --rule rule.json --decisions rows.jsonl");
    assert_near(snug_result_number(result, "statistics.flips"), 2, 0);
    assert_null(result_get(result, "statistics.kld"));
    assert_non_null(result_get(result, "wrong_rows.0.stopped"));
    assert_string_equal(snug_result_string(result, "wrong_rows.0.expected"), "At noon.");
    assert_null(strstr(run_ok(*state, "snug compare exact.gguf other.gguf --decisions rows.jsonl --json").out, "noon"));
    outcome shown = run_ok(*state, "snug compare exact.gguf exact.gguf --decisions rows.jsonl");
    assert_contains(shown.out, "expected   At noon.");
    assert_contains(shown.out, "(does not stop)");

    write_string("rows.jsonl", "{\"prompt\": \"High water is at\", \"answer\": \"noon\"}\n");
    assert_refused(run(*state, "snug gate exact.gguf other.gguf --rule kev --decisions rows.jsonl"),
                   "generated replies lack");
    damage_with_nan(*state, "other.gguf", "blk.0.ffn_down.weight");
    assert_check(run_for_verdict(*state, "FAIL", "gate exact.gguf other.gguf --rule rule.json --decisions rows.jsonl"),
                 "finite", "FAIL");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(shares_have_their_textbook_intervals),
                                       TEST(an_answer_is_an_option_its_spelling_or_its_place),
                                       TEST(the_server_parses_calls_and_equal_ones_match),
                                       TEST(a_rule_bounds_accuracy_and_its_drop),
                                       TEST(fit_searches_on_one_half_and_is_judged_on_the_other),
                                       TEST(replies_are_generated_and_stay_out_of_the_json)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
