/* Models whose header is well formed and whose content is not. Left to libllama, each would end the process. */
#include "support/damage.h"
#include "support/tiny_model.h"

#include <ggml.h>

static void damage_is_named(void **state) {
    static const char REPLAY[] = "compare m.gguf m.gguf --text a.txt",
                      ENGINE[] = "compare m.gguf m.gguf --text a.txt --engine",
                      BENCH[] = "bench m.gguf -c 32 -dev none", LEDGER[] = "ledger m.gguf -c 256 -dev none",
                      PANEL[] = "panel build m.gguf a.txt -o a.json";
    static const struct {
        const char *architecture;
        damage change;
        const char *command, *cause;
    } CASES[] = {
        {"llama", {"blk.0.attn_q.weight", SET_TYPE, .value = GGML_TYPE_I32}, REPLAY, "blk.0.attn_q.weight is I32"},
        {"llama", {"blk.1.attn_q.weight", SET_TYPE, .value = GGML_TYPE_Q8_1}, ENGINE, "blk.1.attn_q.weight is Q8_1"},
        {"llama", {"blk.0.attn_norm.weight", SET_TYPE, .value = GGML_TYPE_F16}, BENCH, "blk.0.attn_norm.weight is F16"},
        {"qwen35", {"blk.0.ssm_conv1d.weight", SET_TYPE, .value = GGML_TYPE_F16}, REPLAY, "ssm_conv1d.weight is F16"},
        {"llama", {"llama.attention.layer_norm_rms_epsilon", SET_REAL, .value = -1}, REPLAY, "epsilon is negative"},
        {"gemma3", {"gemma3.rope.dimension_count", SET_COUNT, .value = 34}, REPLAY, "more than a head's 32"},
        {"granitehybrid", {"granitehybrid.rope.dimension_count", SET_COUNT, .value = 7}, REPLAY, "is 7, which is odd"},
        {"qwen35", {"qwen35.full_attention_interval", SET_COUNT, .value = 0}, LEDGER, "full_attention_interval is 0"},
        {"granitehybrid", {"granitehybrid.ssm.group_count", SET_COUNT, .value = 0}, REPLAY, "group_count is 0"},
        {"llama", {"llama.embedding_length_out", SET_COUNT, .value = 9999}, ENGINE, "would crash here"},
        {"qwen3moe", {"qwen3moe.expert_used_count", SET_COUNT, .value = 9}, REPLAY, "would crash here"},
        {"llama", {"tokenizer.ggml.model", SET_WORD, .word = "llama"}, PANEL, "no token for the byte 0x01"},
        {"llama",
         {"tokenizer.ggml.token_type", SET_BYTES, .length = TINY_VOCABULARY},
         PANEL,
         "not hold 32-bit numbers"},
        {"qwen35", {"qwen35.rope.dimension_sections", SET_LIST, .length = 4}, ENGINE, "dimension_sections"},
        {"qwen35", {"qwen35.rope.dimension_sections", SET_LIST, 9, .length = 4}, REPLAY, "dimension_sections"},
        {"qwen35", {"qwen35.rope.dimension_sections", SET_LIST, UINT32_MAX, .length = 4}, BENCH, "dimension_sections"},
        {"qwen35", {"qwen35.ssm.inner_size", SET_COUNT, .value = 1 << 20}, LEDGER, "ssm.inner_size is more"},
        {"qwen35", {"blk.0.attn_qkv.weight", .kind = REMOVE}, LEDGER, "blk.0.attn_qkv.weight is missing"},
        {"qwen35", {"blk.0.attn_gate.weight", .kind = REMOVE}, REPLAY, "blk.0.attn_gate.weight is missing"},
        {"granitehybrid", {"blk.0.ssm_conv1d.bias", .kind = REMOVE}, BENCH, "blk.0.ssm_conv1d.bias is missing"},
    };
    write_string("a.txt", "The ferry left at dawn.");
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        tiny_model_write(*state, "whole.gguf", (tiny_model_options){CASES[i].architecture, .width = 64});
        damage_model(*state, "whole.gguf", "m.gguf", CASES[i].change);
        /* What libllama held when it gave up is lost. */
        assert_refused(run(*state, "ASAN_OPTIONS=detect_leaks=0 snug %s -t 2", CASES[i].command), CASES[i].cause);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(damage_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
