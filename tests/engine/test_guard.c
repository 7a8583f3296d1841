/* Exceptions and aborts in libllama. This program stands between snug and the real library, and makes it go wrong. */
#include "engine/backend.h"
#include "support/tiny_model.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

typedef enum { THROWS, LACKS_MEMORY, ABORTS } mishap;

static const char *failing_call = "";
static mishap what;

static void go_wrong(const char *call, const struct llama_vocab *vocabulary) {
    if (strcmp(call, failing_call) != 0)
        return;
    if (what == THROWS)
        llama_vocab_get_text(vocabulary, INT32_MAX);
    else if (what == LACKS_MEMORY) /* std::__throw_bad_alloc */
        ((void (*)(void))dlsym(RTLD_DEFAULT, "_ZSt17__throw_bad_allocv"))();
    else
        ggml_abort("/build/src/model.cpp", 7, "on purpose");
}

#pragma GCC diagnostic ignored "-Wshadow" /* llama.h names a parameter `text` */
int32_t llama_tokenize(const struct llama_vocab *vocab, const char *text, int32_t text_len, llama_token *tokens,
                       int32_t n_tokens_max, bool add_special, bool parse_special) {
    go_wrong("tokenize", vocab);
    return REAL(llama_tokenize)(vocab, text, text_len, tokens, n_tokens_max, add_special, parse_special);
}

struct llama_context *llama_init_from_model(struct llama_model *model, struct llama_context_params params) {
    go_wrong("start", llama_model_get_vocab(model));
    return REAL(llama_init_from_model)(model, params);
}

int32_t llama_decode(struct llama_context *ctx, struct llama_batch batch) {
    go_wrong("decode", llama_model_get_vocab(llama_get_model(ctx)));
    return REAL(llama_decode)(ctx, batch);
}

static bool captures(fixture *test) {
    snug_capture_options options = {"m.gguf", "m.ref", .rows = {.text = {(const char *[]){"a.txt"}, 1}}};
    snug_result *result = snug_capture(test->context, &options);
    bool ok = result;
    snug_result_free(result);
    return ok;
}

static void a_program_gets_an_error_and_can_go_on(void **state) {
    static const struct {
        const char *call;
        mishap what;
        snug_failure kind;
        const char *cause;
    } CASES[] = {{"tokenize", THROWS, SNUG_BAD_INPUT, "cannot tokenize the text: vector"},
                 {"start", LACKS_MEMORY, SNUG_OUT_OF_MEMORY, "with these settings: out of memory"},
                 {"decode", LACKS_MEMORY, SNUG_OUT_OF_MEMORY, "could not decode a row: out of memory"},
                 {"decode", ABORTS, SNUG_BAD_INPUT, "would crash here (src/model.cpp:7: on purpose)"}};
    fixture *test = *state;
    write_string("a.txt", "The ferry left at dawn.");
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        failing_call = CASES[i].call;
        what = CASES[i].what;
        bool ok = captures(test);
        assert_int_equal(snug_error_kind(test->context), CASES[i].kind);
        assert_fails(test, ok, CASES[i].cause);
    }
    failing_call = "";
    assert_ok(test, captures(test));
}

static void abort_in_parallel(void *user) {
    (void)user;
#pragma omp parallel num_threads(1)
    ggml_abort("src/kernel.c", 9, "in a kernel");
}

static void nothing_is_thrown_out_of_parallel_work(void **state) {
    outcome ran = run(*state, "ulimit -c 0; /proc/%d/exe abort", getpid());
    assert_contains(ran.err, "src/kernel.c:9: in a kernel");
    assert_true(ran.status != 0 && !strstr(ran.err, "terminate"));
}

int main(int count, char **words) {
    (void)words;
    if (count > 1)
        return engine_try(snug_context_new(), "", abort_in_parallel, NULL);
    const struct CMUnitTest tests[] = {TEST(a_program_gets_an_error_and_can_go_on),
                                       TEST(nothing_is_thrown_out_of_parallel_work)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
