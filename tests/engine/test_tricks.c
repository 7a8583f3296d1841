/* What snug gets from libllama by ways that its interface does not promise. A new version may break any of them. */
#include "engine/graph_capture.h"
#include "engine/lender.h"
#include "engine/logits.h"
#include "engine/serving.h"
#include "engine/tokenizer.h"
#include "os/cpu_back_end.h"
#include "support/tiny_model.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

enum { LENGTH = 32 };

static struct {
    int blas_starts, computed_nodes, longest_text;
} seen;

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

ggml_backend_t ggml_backend_dev_init(ggml_backend_dev_t device, const char *params) {
    seen.blas_starts += strcmp(ggml_backend_dev_name(device), "BLAS") == 0;
    return REAL(ggml_backend_dev_init)(device, params);
}

enum ggml_status ggml_graph_compute(struct ggml_cgraph *cgraph, struct ggml_cplan *cplan) {
    for (int i = 0; i < ggml_graph_n_nodes(cgraph); i++)
        seen.computed_nodes += (ggml_graph_node(cgraph, i)->flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
    return cpu_back_end_find()->compute(cgraph, cplan);
}

#pragma GCC diagnostic ignored "-Wshadow" /* llama.h names a parameter `text` */
int32_t llama_tokenize(const struct llama_vocab *vocab, const char *text, int32_t text_len, llama_token *tokens,
                       int32_t n_tokens_max, bool add_special, bool parse_special) {
    seen.longest_text = MAX(seen.longest_text, text_len);
    return REAL(llama_tokenize)(vocab, text, text_len, tokens, n_tokens_max, add_special, parse_special);
}

static struct llama_model *load(fixture *test) {
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    struct llama_model *model = engine_load_model(test->context, "m.gguf", engine_cpu_model_parameters());
    assert_ok(test, model);
    return model;
}

static const char *registry(fixture *test) {
    const char *names = "";
    for (size_t i = 0; i < ggml_backend_reg_count(); i++)
        names = pool_format(&test->memory, "%s %s", names, ggml_backend_reg_name(ggml_backend_reg_get(i)));
    return names;
}

static void blas_leaves_the_registry_for_a_moment(void **state) {
    fixture *test = *state;
    if (!engine_uses_blas()) {
        print_message("skipped: this llama.cpp has no BLAS\n");
        skip();
    }
    struct llama_model *model = load(test);
    const char *before = registry(test);
    for (int with_blas = 0; with_blas < 2; with_blas++) {
        seen.blas_starts = 0;
        struct llama_context *started = (with_blas ? engine_new_context : engine_new_context_without_blas)(
            test->context, model, llama_context_default_params());
        assert_ok(test, started);
        assert_int_equal(seen.blas_starts, with_blas);
        assert_string_equal(registry(test), before);
        llama_free(started);
    }
    llama_model_free(model);
}

static void a_capture_computes_nothing_and_lent_weights_give_the_files_logits(void **state) {
    fixture *test = *state;
    struct llama_model *loaded = load(test);
    model_file model;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model));
    int count = seen.computed_nodes = 0;
    assert_ok(test, graph_capture(&test->memory, &model, LENGTH, &count));
    assert_true(count > 10);
    assert_int_equal(seen.computed_nodes, 0);

    int32_t tokens[LENGTH] = {5, 80, 200};
    float *lent = POOL_ARRAY(&test->memory, float, LENGTH *TINY_VOCABULARY);
    assert_ok(test, engine_row_logits(test->context, &model, (token_row){tokens, LENGTH}, TINY_VOCABULARY, lent));
    assert_true(seen.computed_nodes > 10);
    struct llama_context *whole = stand_in_start(test->context, loaded, LENGTH, NULL, NULL);
    assert_ok(test, whole && engine_decode(test->context, whole, tokens, 0, LENGTH, true));
    for (int i = 0; i < LENGTH * TINY_VOCABULARY; i++)
        assert_near(lent[i], llama_get_logits(whole)[i], 1e-4);
    assert_true(fabsf(lent[0] - lent[1]) > 1e-3F);
    llama_free(whole);
    llama_model_free(loaded);
    model_close(&model);
}

static void a_very_long_word_is_tokenized_in_parts(void **state) {
    enum { LETTERS = 50000 };
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    model_file model;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_HEADER_ONLY, &model));
    tokenizer *words = tokenizer_open(test->context, &model);
    char *word = memset(pool_alloc(&test->memory, LETTERS + 1, 1), 'q', LETTERS);
    token_list tokens = {0};
    text decoded = {0};
    assert_ok(test, words && tokenizer_encode(words, word, LETTERS, SPECIALS_AS_TEXT, &tokens));
    assert_true(seen.longest_text > 0 && seen.longest_text < LETTERS / 10);
    tokenizer_decode(words, tokens.ids, tokens.count, &decoded);
    assert_string_equal(decoded.bytes, word);
    text_free(&decoded);
    token_list_free(&tokens);
    tokenizer_close(words);
    model_close(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(blas_leaves_the_registry_for_a_moment),
                                       TEST(a_capture_computes_nothing_and_lent_weights_give_the_files_logits),
                                       TEST(a_very_long_word_is_tokenized_in_parts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
