/* Models whose header is well formed and whose content is not. Left to libllama, each would end the process. */
#include "format/model_writer.h"
#include "support/tiny_model.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const char *architecture;
    const char *name; /* of a tensor, which gets `value` as its type, or of a key, which gets it in `type` */
    double value;
    enum gguf_type type;
    const char *command, *cause;
} damage;

static void set_key(model_writer *writer, const damage *change) {
    if (change->type == GGUF_TYPE_UINT32)
        model_set_u32(writer, change->name, (uint32_t)change->value);
    else if (change->type == GGUF_TYPE_FLOAT32)
        model_set_f32(writer, change->name, (float)change->value);
    else if (change->type == GGUF_TYPE_STRING)
        model_set_string(writer, change->name, "llama");
    else
        model_set_array(writer, change->name, change->type, (uint8_t[TINY_VOCABULARY]){0}, TINY_VOCABULARY, 1);
}

/* Its weights are zeros. */
static void write_damaged(fixture *test, const damage *change) {
    model_file model;
    model_writer writer = {.memory = {.context = test->context}};
    output_file file;
    tiny_model_write(test, "whole.gguf",
                     (tiny_model_options){.architecture = change->architecture, .width = 64, .header_only = true});
    assert_ok(test, model_open(test->context, "whole.gguf", MODEL_HEADER_ONLY, &model));
    model_copy_keys(&writer, &model);
    if (!model_find_tensor(&model, change->name))
        set_key(&writer, change);
    for (const model_tensor *tensor = model.tensors; tensor < model.tensors + model.tensor_count; tensor++)
        model_add_tensor(&writer, tensor->name,
                         strcmp(tensor->name, change->name) ? tensor->type.id : (int)change->value, tensor->dimensions,
                         tensor->shape);
    remove("m.gguf");
    assert_ok(test, output_open(test->context, "m.gguf", &file) && model_write_header(&writer, &file) &&
                        output_resize(&file, model_writer_file_bytes(&writer)) && output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    model_close(&model);
}

static void damage_is_named(void **state) {
    static const char REPLAY[] = "compare m.gguf m.gguf --text a.txt",
                      ENGINE[] = "compare m.gguf m.gguf --text a.txt --engine",
                      BENCH[] = "bench m.gguf -c 32 -dev none", LEDGER[] = "ledger m.gguf -c 256 -dev none",
                      PANEL[] = "panel build m.gguf a.txt -o a.json";
    static const damage CASES[] = {
        {"llama", "blk.0.attn_q.weight", GGML_TYPE_I32, 0, REPLAY, "blk.0.attn_q.weight is I32"},
        {"llama", "blk.1.attn_q.weight", GGML_TYPE_Q8_1, 0, ENGINE, "blk.1.attn_q.weight is Q8_1"},
        {"llama", "blk.0.attn_norm.weight", GGML_TYPE_F16, 0, BENCH, "blk.0.attn_norm.weight is F16"},
        {"qwen35", "blk.0.ssm_conv1d.weight", GGML_TYPE_F16, 0, REPLAY, "ssm_conv1d.weight is F16"},
        {"llama", "llama.attention.layer_norm_rms_epsilon", -1, GGUF_TYPE_FLOAT32, REPLAY, "epsilon is negative"},
        {"gemma3", "gemma3.rope.dimension_count", 34, GGUF_TYPE_UINT32, REPLAY, "more than a head's 32"},
        {"granitehybrid", "granitehybrid.rope.dimension_count", 7, GGUF_TYPE_UINT32, REPLAY, "is 7, which is odd"},
        {"qwen35", "qwen35.full_attention_interval", 0, GGUF_TYPE_UINT32, LEDGER, "full_attention_interval is 0"},
        {"granitehybrid", "granitehybrid.ssm.group_count", 0, GGUF_TYPE_UINT32, REPLAY, "group_count is 0"},
        {"llama", "llama.embedding_length_out", 9999, GGUF_TYPE_UINT32, ENGINE, "would crash here"},
        {"qwen3moe", "qwen3moe.expert_used_count", 9, GGUF_TYPE_UINT32, REPLAY, "would crash here"},
        {"llama", "tokenizer.ggml.model", 0, GGUF_TYPE_STRING, PANEL, "no token for the byte 0x01"},
        {"llama", "tokenizer.ggml.token_type", 0, GGUF_TYPE_UINT8, PANEL, "does not hold 32-bit numbers"},
    };
    write_string("a.txt", "The ferry left at dawn.");
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        write_damaged(*state, &CASES[i]);
        /* What libllama held when it gave up is lost. */
        assert_refused(run(*state, "ASAN_OPTIONS=detect_leaks=0 snug %s -t 2", CASES[i].command), CASES[i].cause);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(damage_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
