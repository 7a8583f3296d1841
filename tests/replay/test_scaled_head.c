/* An NVFP4 head comes with a tensor output.scale, by which llama.cpp multiplies its product. */
#include "engine/logits.h"
#include "format/model_writer.h"
#include "replay/replay.h"
#include "support/tiny_model.h"

enum { WIDTH = 64, LENGTH = 8, LOGITS = LENGTH * TINY_VOCABULARY };

static void add_bytes(fixture *test, output_file *file, const void *bytes, uint64_t size) {
    assert_ok(test, output_write(file, bytes, size) && model_write_padding(file));
}

/* qwen2 is llama with other names for its keys, and it takes a bias for its head. */
static void write_scaled_model(fixture *test, bool has_bias) {
    tiny_model_write(test, "plain.gguf", (tiny_model_options){.width = WIDTH, .layers = 1, .untied = true});
    if (has_bias)
        run_ok(test, "LC_ALL=C sed -i s/llama/qwen2/g plain.gguf");
    model_file plain;
    assert_ok(test, model_open(test->context, "plain.gguf", MODEL_WITH_DATA, &plain));
    const model_tensor *head = model_find_tensor(&plain, "output.weight"), *end = plain.tensors + plain.tensor_count;
    model_writer writer = {.memory = {.context = test->context}};
    model_copy_keys(&writer, &plain);
    for (const model_tensor *tensor = plain.tensors; tensor < end; tensor++)
        model_add_tensor(&writer, tensor->name, tensor == head ? GGML_TYPE_NVFP4 : tensor->type.id, tensor->dimensions,
                         tensor->shape);
    model_add_tensor(&writer, "output.scale", GGML_TYPE_F32, 1, (int64_t[]){1, 1, 1, 1});
    if (has_bias)
        model_add_tensor(&writer, "output.bias", GGML_TYPE_F32, 1, (int64_t[]){TINY_VOCABULARY, 1, 1, 1});

    const float *values = (const float *)head->data;
    void *packed = pool_alloc(&test->memory, head->bytes, 1);
    size_t size = ggml_quantize_chunk(GGML_TYPE_NVFP4, values, packed, 0, TINY_VOCABULARY, WIDTH, NULL);
    output_file file = {0};
    assert_ok(test, output_open(test->context, has_bias ? "biased.gguf" : "m.gguf", &file) &&
                        model_write_header(&writer, &file));
    for (const model_tensor *tensor = plain.tensors; tensor < end; tensor++)
        add_bytes(test, &file, tensor == head ? packed : tensor->data, tensor == head ? size : tensor->bytes);
    add_bytes(test, &file, &(float){0.25F}, sizeof(float));
    if (has_bias)
        add_bytes(test, &file, values, TINY_VOCABULARY * sizeof *values);
    assert_ok(test, output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    model_close(&plain);
}

static void the_logits_are_libllamas(void **state) {
    fixture *test = *state;
    for (int has_bias = 0; has_bias < 2; has_bias++) {
        write_scaled_model(test, has_bias);
        model_file model;
        assert_ok(test, model_open(test->context, has_bias ? "biased.gguf" : "m.gguf", MODEL_WITH_DATA, &model));
        replay *run = replay_open(test->context, &model, &(replay_settings){.activations = ACTIVATIONS_FLOAT});
        assert_ok(test, run);
        int32_t tokens[LENGTH] = {5, 80, 200, 17};
        token_row row = {tokens, LENGTH};
        float states[LENGTH * WIDTH], *hidden = states, logits[LOGITS] = {0}, expected[LOGITS] = {0};
        model_head head = replay_head(run);
        assert_ok(test, replay_run(run, &(replay_job){.rows = &row, .count = 1, .hidden = &hidden}) &&
                            head_logits(test->context, &head, hidden, LENGTH, 0, TINY_VOCABULARY, logits) &&
                            engine_row_logits(test->context, &model, row, TINY_VOCABULARY, expected));
        assert_near(head.scale, 0.25, 0);
        for (int i = 0; i < LOGITS; i++)
            assert_near(logits[i], expected[i], 5e-4);
        replay_close(run);
        model_close(&model);
    }
}

static void a_fit_keeps_the_head_so_that_its_file_loads(void **state) {
    fixture *test = *state;
    write_scaled_model(test, false);
    run_ok(test, "snug fit m.gguf --bpw 8 --tokens 256 --row-length 64 --held-out-tokens 128 -t 1 -o small.gguf");
    run_ok(test, "snug inspect small.gguf | grep -w output.weight | grep -i nvfp4");
    run_ok(test, "llama-completion -m small.gguf -p hi -n 1 -t 1 -no-cnv");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_logits_are_libllamas),
        TEST(a_fit_keeps_the_head_so_that_its_file_loads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
