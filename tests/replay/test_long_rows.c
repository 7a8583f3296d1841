/* Rows that are too long to capture whole, against llama_decode. */
#include "base/random.h"
#include "engine/graph_capture.h"
#include "engine/logits.h"
#include "format/model_writer.h"
#include "replay/replay.h"
#include "support/tiny_model.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 32, HEAD = 32, LENGTH = LONGEST_RECORDED_ROW + 100, FAR = 900 };

typedef struct {
    const char *name;
    uint32_t whole;
    float real;
} number_key;

/* A tiny model's weights under other keys, or as another architecture. */
typedef struct {
    const char *from, *to;
    number_key keys[4];
    bool lacks_head_norms;
    bool has_long_rope;
    int layers;
} variant;

static void copy_keys(model_writer *writer, const model_file *model, const variant *how) {
    for (size_t i = 0, old = strlen(how->from); i < model->entry_count; i++) {
        model_entry entry = model->entries[i];
        if (strncmp(entry.key, how->from, old) == 0)
            entry.key = pool_format(&writer->memory, "%s%s", how->to, entry.key + old);
        model_set_entry(writer, &entry);
    }
    model_set_string(writer, "general.architecture", how->to);
    if (how->has_long_rope)
        model_set_string(writer, "llama.rope.scaling.type", "longrope");
    for (const number_key *key = how->keys; key < how->keys + COUNT_OF(how->keys) && key->name; key++) {
        const char *name = pool_format(&writer->memory, "%s.%s", how->to, key->name);
        if (key->whole)
            model_set_u32(writer, name, key->whole);
        else
            model_set_f32(writer, name, key->real);
    }
}

static void open_variant(fixture *test, const variant *how, int width, model_file *out) {
    tiny_model_write(test, "plain.gguf", (tiny_model_options){how->from, .layers = how->layers, .width = width});
    model_file model;
    assert_ok(test, model_open(test->context, "plain.gguf", MODEL_WITH_DATA, &model));
    model_writer writer = {.memory = {.context = test->context}};
    copy_keys(&writer, &model, how);
    for (const model_tensor *tensor = model.tensors; tensor < model.tensors + model.tensor_count; tensor++)
        if (!how->lacks_head_norms || !(strstr(tensor->name, "attn_q_norm") || strstr(tensor->name, "attn_k_norm")))
            model_add_tensor(&writer, tensor->name, tensor->type.id, tensor->dimensions, tensor->shape);
    for (int i = 0; how->has_long_rope && i < 2; i++)
        model_add_tensor(&writer, i ? "rope_factors_long.weight" : "rope_factors_short.weight", GGML_TYPE_F32, 1,
                         (int64_t[]){HEAD / 2, 1, 1, 1});
    output_file file;
    assert_ok(test, output_open(test->context, "m.gguf", &file) && model_write_header(&writer, &file));
    for (size_t i = 0; i < writer.tensor_count; i++) {
        const model_tensor *tensor = model_find_tensor(&model, writer.tensors[i].name);
        for (int j = 0; !tensor && j < HEAD / 2; j++)
            assert_ok(test, output_write(&file, &(float){1 + (float)(i % 2)}, sizeof(float)));
        assert_ok(test, (!tensor || output_write(&file, tensor->data, tensor->bytes)) && model_write_padding(&file));
    }
    assert_ok(test, output_commit(&file) && model_open(test->context, "m.gguf", MODEL_WITH_DATA, out));
    output_close(&file);
    model_writer_free(&writer);
    model_close(&model);
}

static token_row random_row(fixture *test) {
    int32_t *tokens = POOL_ARRAY(&test->memory, int32_t, LENGTH);
    uint64_t seed = 3;
    for (int i = 0; i < LENGTH; i++)
        tokens[i] = (int32_t)random_below(&seed, TINY_VOCABULARY);
    return (token_row){tokens, LENGTH};
}

/* A graph that is captured whole holds masks of its length squared. */
static void assert_memory_is_linear(fixture *test, const model_file *model) {
    uint64_t bytes[2];
    for (int i = 0; i < 2; i++)
        assert_ok(test,
                  replay_least_memory(test->context, model,
                                      &(replay_job){.rows = &(token_row){NULL, 16384 << i}, .count = 1}, &bytes[i]));
    assert_true(bytes[1] <= 2 * bytes[0] && bytes[1] < 300e6);
}

static void check_variant(fixture *test, const variant *how, int width) {
    enum { LOGITS = 16 };
    print_message("%s\n", how->to);
    model_file model;
    open_variant(test, how, width, &model);
    token_row row = random_row(test);
    float *hidden = POOL_ARRAY(&test->memory, float, LENGTH *width);
    float *logits = POOL_ARRAY(&test->memory, float, LENGTH *LOGITS);
    float *expected = POOL_ARRAY(&test->memory, float, LENGTH *TINY_VOCABULARY);
    replay *run = replay_open(test->context, &model, &(replay_settings){0});
    assert_ok(test, run && replay_run(run, &(replay_job){.rows = &row, .count = 1, .hidden = &hidden}));
    model_head head = replay_head(run);
    assert_ok(test, head_logits(test->context, &head, hidden, LENGTH, 0, LOGITS, logits) &&
                        engine_row_logits(test->context, &model, row, TINY_VOCABULARY, expected));
    /* ggml's GELU goes through a table of f16, and a near tie between experts may fall either way. */
    int strays = 0;
    for (int i = 0; i < LENGTH * LOGITS; i++)
        strays += !(fabsf(logits[i] - expected[i / LOGITS * TINY_VOCABULARY + i % LOGITS]) <
                    (strcmp(how->from, "gemma3") == 0 ? 1e-2F : 1e-3F));
    assert_int_in_range(strays, 0, LOGITS);
    replay_close(run);
    assert_memory_is_linear(test, &model);
    model_close(&model);
}

static void stretched_graphs_match_libllama(void **state) {
    static const char *const PLAIN[] = {"gpt-oss", "qwen35", "deepseek2", "granitehybrid"};
    static const variant VARIANTS[] = {
        {"gemma3", "gemma2", {{"attention.sliding_window", FAR, 0}, {"attn_logit_softcapping", 0, 2}}, true, false, 2},
        {"llama",
         "mistral3",
         {{"attention.temperature_scale", 0, 2}, {"rope.scaling.original_context_length", FAR, 0}},
         false,
         false,
         2},
        {"llama", "llama", {{"rope.scaling.original_context_length", FAR, 0}}, false, true, 2},
    };
    for (size_t i = 0; i < COUNT_OF(PLAIN); i++)
        check_variant(*state, &(variant){.from = PLAIN[i], .to = PLAIN[i]}, WIDTH);
    for (size_t i = 0; i < COUNT_OF(VARIANTS); i++)
        check_variant(*state, &VARIANTS[i], WIDTH);
    /* ALiBi, with a head past a power of two. */
    check_variant(*state, &(variant){.from = "llama", .to = "refact"}, 3 * HEAD);
}

static void chunks_are_told_from_sliding_windows(void **state) {
    fixture *test = *state;
    model_file model;
    open_variant(test,
                 &(variant){"llama", "llama4", .layers = 4,
                            .keys = {{"expert_count", 16, 0},
                                     {"expert_used_count", 1, 0},
                                     {"expert_feed_forward_length", WIDTH, 0},
                                     {"interleave_moe_layer_step", 9, 0}}},
                 WIDTH, &model);
    int count = 0, chunked = 0;
    const captured_node *nodes = graph_capture(&test->memory, &model, 9216, &count);
    assert_ok(test, nodes);
    for (int i = 0; i < count; i++)
        chunked += nodes[i].kind == NODE_MASK && nodes[i].mask.window == 8192 && nodes[i].mask.is_chunked;
    assert_int_equal(chunked, 1);
    model_close(&model);
}

static bool ignore_tap(void *user, const tap *seen) {
    (void)user, (void)seen;
    return true;
}

/* A replay with an observer takes no strips. */
static void strips_and_threads_change_no_bit(void **state) {
    fixture *test = *state;
    model_file model;
    open_variant(test, &(variant){.from = "llama", .to = "llama"}, 2 * WIDTH, &model);
    token_row row = random_row(test);
    float *hidden[2], *peaks[2];
    for (int i = 0; i < 2; i++) {
        hidden[i] = POOL_ARRAY(&test->memory, float, LENGTH * 2 * WIDTH);
        peaks[i] = POOL_ARRAY(&test->memory, float, LENGTH);
        assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = i + 1}));
        replay *run = replay_open(test->context, &model, &(replay_settings){0});
        assert_ok(test, run && replay_run(run, &(replay_job){&row, 1, &hidden[i],
                                                             i ? &(observer){.observe = ignore_tap} : NULL,
                                                             .peaks = &peaks[i]}));
        replay_close(run);
    }
    assert_memory_equal(hidden[0], hidden[1], LENGTH * 2 * WIDTH * sizeof(float));
    assert_memory_equal(peaks[0], peaks[1], LENGTH * sizeof(float));
    model_close(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(stretched_graphs_match_libllama),
                                       TEST(chunks_are_told_from_sliding_windows),
                                       TEST(strips_and_threads_change_no_bit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
