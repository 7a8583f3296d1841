/* SmolLM2-135M-Instruct from the hub, against transformers. */
#include "base/result.h"
#include "support/real_model.h"
#include "support/tiny_checkpoint.h"

static void tokens_and_logits_are_those_of_transformers(void **state) {
    fixture *test = *state;
    json_t *expected = expected_json(test, "smollm2.json");
    const char *path = real_model_path(test);
    assert_tokens(test, path, snug_result_string(expected, "text"), json_object_get(expected, "row"));
    double distance = logit_distance(test, path, expected, json_object_get(expected, "logits"));
    print_message("largest distance between logits: %.2g\n", distance);
    /* Without BLAS, llama.cpp rounds activations to BF16. */
    assert_near(distance, 0, 0.25);
}

static void the_cached_download_works_offline(void **state) {
    fixture *test = *state;
    const char *path = real_model_path(test);
    json_t *result = printed_json(test, run_ok(test, "HF_HUB_OFFLINE=1 XDG_CACHE_HOME='" REAL_MODEL_CACHE
                                                     "' snug import " REAL_MODEL_NAME " --json"));
    assert_true(json_is_true(result_get(result, "model.chat_template")));
    assert_near(snug_result_number(result, "model.weights"), 134515008, 0);
    run_ok(test, "cmp '%s' SmolLM2-135M-Instruct-BF16.gguf", path);
}

static void inspect_agrees_with_llama_quantize(void **state) {
    fixture *test = *state;
    const char *path = real_model_preset(test, "Q8_0");
    json_t *result = printed_json(test, run_ok(test, "snug inspect '%s' --json --hash", path));
    assert_string_equal(snug_result_string(result, "types.0.type"), "Q8_0");
    assert_near(snug_result_number(result, "types.0.bits_per_weight"), 8.5, 0);
    assert_near(snug_result_number(result, "model.bytes"), snug_result_number(result, "inputs.0.bytes"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(tokens_and_logits_are_those_of_transformers),
        TEST(the_cached_download_works_offline),
        TEST(inspect_agrees_with_llama_quantize),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
