/* Replies from batches are those that one row at a time gives. */
#include "engine/generation.h"
#include "support/tiny_model.h"

enum { PROMPTS = 19, LONGEST_PROMPT = 24, MOST_TOKENS = 5 };

/* More than there are slots, and with a common start. */
static generation_prompt *make_prompts(fixture *test) {
    generation_prompt *prompts = POOL_ARRAY(&test->memory, generation_prompt, PROMPTS);
    for (int i = 0; i < PROMPTS; i++) {
        int32_t *tokens = POOL_ARRAY(&test->memory, int32_t, LONGEST_PROMPT);
        for (int k = 1; k < LONGEST_PROMPT; k++)
            tokens[k] = TINY_FIRST_BYTE + (k < 4 ? k : (k * 7 + i * i) % 250);
        prompts[i] = (generation_prompt){{tokens, 6 + i}, 1 + i % MOST_TOKENS};
    }
    return prompts;
}

/* Batches round a little differently, so a near tie may go either way. */
static void assert_greedy(fixture *test, session *alone, generation_prompt prompt, generated_reply reply) {
    int32_t *row = POOL_ARRAY(&test->memory, int32_t, LONGEST_PROMPT + MOST_TOKENS);
    int64_t first = prompt.tokens.length, length = first + reply.tokens.length;
    for (int64_t i = 0; i < length; i++)
        row[i] = i < first ? prompt.tokens.tokens[i] : reply.tokens.tokens[i - first];
    const float *logits = session_logits(alone, (token_row){row, length}, 0, length);
    assert_ok(test, logits);
    for (int64_t i = first; i < length + reply.stopped; i++) {
        const float *next = logits + (i - 1) * TINY_VOCABULARY;
        float chosen = i < length ? next[row[i]] : MAX(next[TINY_EOS], next[TINY_END_OF_TEXT]);
        for (int id = 0; id < TINY_VOCABULARY; id++)
            assert_true(next[id] < chosen + 0.05);
    }
    assert_true(reply.stopped ? reply.tokens.length < prompt.most_tokens : reply.tokens.length == prompt.most_tokens);
}

static void each_token_is_the_likeliest(void **state) {
    fixture *test = *state;
    const char *const architectures[] = {"llama", "gemma3", "granitehybrid"};
    for (size_t a = 0; a < COUNT_OF(architectures); a++) {
        tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = architectures[a], .width = 64});
        model_file model;
        assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model));
        tokenizer *words = tokenizer_open(test->context, &model);
        session *alone = session_open(test->context, &model, &(session_settings){0}, 64, 64);
        generation_job job = {make_prompts(test), PROMPTS, .settings = {.lends_weights = a == 0}};
        generated_reply *replies = generate_replies(&test->memory, &model, words, &job);
        assert_ok(test, alone && replies);
        for (int i = 0; i < PROMPTS; i++)
            assert_greedy(test, alone, job.prompts[i], replies[i]);
        session_close(alone);
        tokenizer_close(words);
        model_close(&model);
    }
}

static void too_little_memory_is_refused_and_cancelling_stops_it(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    model_file model;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model));
    tokenizer *words = tokenizer_open(test->context, &model);
    generation_job job = {make_prompts(test), .count = PROMPTS};
    test->context->memory = test->context->settings.memory = 1 << 20;
    assert_fails(test, generate_replies(&test->memory, &model, words, &job), "generating replies");
    test->context->settings.memory = 0;
    snug_cancel(test->context);
    assert_null(generate_replies(&test->memory, &model, words, &job));
    assert_int_equal(context_error_kind(test->context), ERROR_CANCELLED);
    tokenizer_close(words);
    model_close(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(each_token_is_the_likeliest),
                                       TEST(too_little_memory_is_refused_and_cancelling_stops_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
