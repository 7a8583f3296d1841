#include "panel/vocabulary_sweep.h"
#include "support/tiny_model.h"

static void holds_every_token_after_the_given_rows(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    model_file model;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model));
    token_row given = {(int32_t[]){7, 8}, 2}, *rows = &given;
    size_t count = 1;
    assert_ok(test, vocabulary_sweep_append(&test->memory, &model, 101, &rows, &count));
    assert_int_equal(count, 1 + 4);
    assert_ptr_equal(rows[0].tokens, given.tokens);
    int seen[TINY_VOCABULARY] = {0};
    for (size_t row = 1; row < count; row++) {
        assert_int_equal(rows[row].length, 101);
        assert_int_equal(rows[row].tokens[0], TINY_BOS);
        for (int i = 1; i < 101; i++)
            seen[rows[row].tokens[i]]++;
    }
    for (int token = 0; token < TINY_VOCABULARY; token++)
        assert_true(seen[token] == 1 || seen[token] == 2);
    assert_fails(test, vocabulary_sweep_append(&test->memory, &model, 1, &rows, &count), "rows of 2 to");
    model_close(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(holds_every_token_after_the_given_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
