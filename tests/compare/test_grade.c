/* Grades, loops, and the answers beside the reference's. */
#include "compare/grade/grade.h"
#include "support/edited_model.h"
#include "support/measured.h"
#include "support/templated_model.h"
#include "support/tiny_model.h"

#include <math.h>
#include <stdlib.h>

/* Ten tokens that differ, and then `length` tokens of this period. */
static bool loops(int period, int length) {
    int32_t tokens[100];
    for (int i = 0; i < 10 + length; i++)
        tokens[i] = i < 10 ? 1000 + i : (i - 10) % period;
    return reply_loops((token_row){tokens, 10 + length});
}

static void a_loop_is_long_and_says_its_passage_twice(void **state) {
    (void)state;
    const int shortest[][2] = {{1, 24}, {5, 24}, {12, 24}, {13, 26}, {30, 60}};
    for (size_t i = 0; i < COUNT_OF(shortest); i++) {
        assert_true(loops(shortest[i][0], shortest[i][1]));
        assert_false(loops(shortest[i][0], shortest[i][1] - 1));
    }
}

/* A letter for each answer: it stops, is cut, or loops. */
static json_t *graded(fixture *test, double kld, const char *originals, const char *own) {
    question_set questions = {0};
    answer sides[2][MOST_QUESTIONS];
    for (size_t i = 0; own[i]; i++) {
        questions.texts[questions.count++] = "?";
        for (int k = 0; k < 2; k++) {
            char letter = (k ? own : originals)[i];
            sides[k][i] = (answer){"\xff", 1,
                                   letter == 's'   ? ANSWER_STOPS
                                   : letter == 'c' ? ANSWER_IS_CUT
                                                   : ANSWER_LOOPS};
        }
    }
    json_t *grade = grade_to_json(test->context, kld, &(transcript){&questions, sides[0], .own = sides[1]}, 5e6);
    assert_int_equal(json_array_append_new(test->kept, grade), 0);
    return grade;
}

static void grades_follow_the_kld_and_the_files_own_faults(void **state) {
    static const struct {
        double kld;
        const char *originals, *own, *word;
        int loops, runs_on;
    } cases[] = {
        {0.02, "sss", "sss", "excellent", 0, 0}, {0.021, "", "", "good", 0, 0},      {0.11, "", "", "degraded", 0, 0},
        {0.5, "sss", "sss", "ruined", 0, 0},     {INFINITY, "", "", "ruined", 0, 0}, {NAN, "", "", "ruined", 0, 0},
        {0.05, "lllc", "llcc", "good", 0, 0},    {0.05, "sss", "sls", "good", 1, 0}, {0.05, "s", "c", "good", 0, 1},
        {0.01, "csc", "lcc", "ruined", 1, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *grade = graded(*state, cases[i].kld, cases[i].originals, cases[i].own);
        assert_string_equal(snug_result_string(grade, "word"), cases[i].word);
        assert_near(snug_result_number(grade, "loops"), cases[i].loops, 0);
        assert_near(snug_result_number(grade, "runs_on"), cases[i].runs_on, 0);
        assert_int_equal(json_is_null(result_get(grade, "good_bytes")), cases[i].kld <= 0.1);
    }
}

static void a_model_without_a_template_continues_text(void **state) {
    fixture *test = *state;
    templated_model_write(test, "base.gguf", NULL);
    model_file model;
    assert_ok(test, model_open(test->context, "base.gguf", MODEL_HEADER_ONLY, &model));
    tokenizer *words = tokenizer_open(test->context, &model);
    question_set questions;
    assert_ok(test, questions_make(&test->memory, words, 1, &questions));
    text spelled = {0};
    tokenizer_decode(words, questions.tokens[0].tokens, questions.tokens[0].length, &spelled);
    assert_string_equal(spelled.bytes, "<s>Rome, the capital of Italy, lies on");
    text_free(&spelled);
    tokenizer_close(words);
    model_close(&model);
}

/* With a final norm of zero all logits tie, so the first token comes for ever. */
static void a_looping_file_is_called_ruined_and_the_status_stays(void **state) {
    fixture *test = *state;
    tiny_model_options small = {.width = 32, .layers = 1, .untied = true};
    tiny_model_write(test, "model.gguf", small);
    tiny_model_write(test, "stuck.gguf", small);
    scale_weights(test, "stuck.gguf", "output_norm.weight", 0, 32, 0);
    measured_write_text(test, "text.jsonl", 2, 1);
    const char *candidates[] = {"model.gguf", "stuck.gguf"}, *text_path = "text.jsonl";
    snug_compare_options options = {"model.gguf", {candidates, 2}, .rows.text = {&text_path, 1}, .answers = {true, 3}};
    json_t *result = snug_compare(test->context, &options);
    assert_ok(test, result);
    json_array_append_new(test->kept, result);
    const json_t *same = result_get(result, "candidates.0.grade"), *stuck = result_get(result, "candidates.1.grade");
    assert_string_equal(snug_result_string(same, "word"), "excellent");
    assert_true(json_equal(result_get(same, "answers.2.reference"), result_get(same, "answers.2.candidate")));
    assert_string_equal(snug_result_string(stuck, "word"), "ruined");
    assert_true(snug_result_number(stuck, "loops") >= 2);
    assert_near(snug_result_number(stuck, "answers.0.candidate.tokens"), 24, 0);
    char *printed = snug_result_text(result);
    assert_contains(printed, "Grade: ruined. Its mean KLD is over 0.3. It loops in ");
    assert_contains(printed, "<s><s>… [loops]\n");
    free(printed);

    outcome plain = run_ok(test, "snug compare model.gguf stuck.gguf --text text.jsonl");
    assert_contains(plain.out, "Grade: ruined.");
    assert_contains(plain.out, "No answers: the reference predicts the text no better than chance");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_loop_is_long_and_says_its_passage_twice), TEST(grades_follow_the_kld_and_the_files_own_faults),
        TEST(a_model_without_a_template_continues_text), TEST(a_looping_file_is_called_ruined_and_the_status_stays)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
