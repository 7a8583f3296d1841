/* The tiny models that other tests rely on run in libllama, and say something. */
#include "base/http.h"
#include "engine/logits.h"
#include "support/server.h"
#include "support/tiny_model.h"

#include <math.h>

enum { LENGTH = 24 };

static const float *last_logits(fixture *test, const model_file *model, int32_t earlier_token) {
    int32_t tokens[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        tokens[i] = i < LENGTH - 2 ? earlier_token + i : 100;
    float *logits = POOL_ARRAY(&test->memory, float, LENGTH *TINY_VOCABULARY);
    assert_ok(test, engine_row_logits(test->context, model, (token_row){tokens, LENGTH}, TINY_VOCABULARY, logits));
    return logits + (LENGTH - 1) * TINY_VOCABULARY;
}

static void check_logits(fixture *test, tiny_model_options options) {
    tiny_model_write(test, "tiny.gguf", options);
    model_file model;
    assert_ok(test, model_open(test->context, "tiny.gguf", MODEL_WITH_DATA, &model));
    const float *one = last_logits(test, &model, 40), *other = last_logits(test, &model, 300);
    double squares = 0, changes = 0;
    for (int i = 0; i < TINY_VOCABULARY; i++) {
        squares += one[i] * one[i];
        changes += (one[i] - other[i]) * (one[i] - other[i]);
    }
    assert_near(sqrt(squares / TINY_VOCABULARY), 2, 1);
    assert_true(sqrt(changes / TINY_VOCABULARY) > 0.3);
    model_close(&model);
}

static void logits_are_spread_and_depend_on_context(void **state) {
    for (const char *const *name = TINY_ARCHITECTURES; *name; name++) {
        check_logits(*state, (tiny_model_options){.architecture = *name, .type = GGML_TYPE_Q8_0});
        check_logits(*state, (tiny_model_options){.architecture = *name, .width = 64, .untied = true});
        check_logits(*state, (tiny_model_options){.architecture = *name, .width = 96, .layers = 3, .seed = 1});
    }
}

static void llama_server_chats_with_one(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "tiny.gguf", (tiny_model_options){.width = 64});
    test_server server = server_start(test, "-m tiny.gguf -c 256");
    json_t *body = json_pack("{s:[{s:s,s:s}],s:i,s:i,s:b}", "messages", "role", "user", "content", "hello",
                             "max_tokens", 32, "temperature", 0, "ignore_eos", true);
    http_client *client = http_open(test->context, server.url, NULL);
    json_t *reply = http_json(client, &(http_request){.path = "/v1/chat/completions", .body = body});
    assert_ok(test, reply);
    assert_near(snug_result_number(reply, "usage.completion_tokens"), 32, 0);
    json_decref(reply);
    json_decref(body);
    http_close(client);
    server_stop(&server);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(logits_are_spread_and_depend_on_context),
                                       TEST(llama_server_chats_with_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
