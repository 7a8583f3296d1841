/* What only DeepSeek V4 has, and a header with the shapes of V4 Flash. */
#include "base/result.h"
#include "engine/graph_capture.h"
#include "engine/logits.h"
#include "replay/replay.h"
#include "support/damage.h"
#include "support/importance.h"
#include "support/tiny_model.h"

#include <string.h>

#define GIB 1073741824.0

static void write_flash_header(fixture *test, int vocabulary) {
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){"deepseek4", .layers = 43, .width = 4096, .heads = 64, .head_size = 512,
                                          .rank = 1024, .groups = 8, .experts = 256, .experts_used = 6,
                                          .expert_width = 2048, .vocabulary = vocabulary, .context_length = 1 << 20,
                                          .type = GGML_TYPE_BF16, .header_only = true});
}

/* Its page gives the file as 121.801 GiB, at 3.680 bits a weight. */
static void a_published_recipe_has_its_published_size(void **state) {
    fixture *test = *state;
    write_flash_header(test, 129280);
    json_t *result = printed_json(
        test, run(test, "snug recipe check %s m.gguf --json", shared_path(test, "seeds/dsv4-128gb-recipe.txt")));
    assert_near(snug_result_number(result, "bytes") / GIB, 121.801, 0.001);
}

/* Of its 43 layers, 21 keep a key and an indexer's key for every 4 tokens, and 20 a key for every 128. */
static void the_ledger_counts_five_caches_and_three_states(void **state) {
    fixture *test = *state;
    require_deepseek4();
    write_flash_header(test, TINY_VOCABULARY);
    json_t *result = printed_json(test, run_ok(test, "snug ledger m.gguf -c 131072 -np 1 --ram 1TB -dev none --json"));
    double per_token = 2 * (21 * (512 + 128) / 4.0 + 20 * 512 / 128.0), window = 2 * 43 * 512;
    assert_near(snug_result_number(result, "context.kv_bytes_per_token"), per_token, 0);
    assert_near(snug_result_number(result, "total.kv_bytes"),
                131072 * per_token + window * snug_result_number(result, "context.window_length"), 0);
    assert_near(snug_result_number(result, "total.recurrent_bytes"), 8 * (21 * 8 * 2 * (512 + 128) + 20 * 128 * 512),
                20000);
}

static void write_tiny(fixture *test, const char *path) {
    tiny_model_write(test, path, (tiny_model_options){"deepseek4", .width = 64});
}

static void grouped_matrices_are_read_apart_and_stored_as_one(void **state) {
    fixture *test = *state;
    write_tiny(test, "m.gguf");
    model_file model;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model));
    const model_tensor *grouped = model_find_tensor(&model, "blk.0.attn_output_a.weight");
    assert_memory_equal(grouped->shape, ((int64_t[]){32, 64, 2, 1}), sizeof grouped->shape);
    model_close(&model);
    struct ggml_context *tensors = NULL;
    struct gguf_context *file = gguf_init_from_file("m.gguf", (struct gguf_init_params){true, &tensors});
    assert_int_equal(ggml_get_tensor(tensors, "blk.0.attn_output_a.weight")->ne[1], 128);
    gguf_free(file);
    ggml_free(tensors);
}

/* Its cache of compressed keys grows in a step after 1,024 tokens, which no short row shows. */
static void a_long_row_matches_libllama(void **state) {
    enum { LENGTH = LONGEST_RECORDED_ROW + 300, WIDTH = 64 };
    fixture *test = *state;
    require_deepseek4();
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){"deepseek4", .width = WIDTH, .experts = 2, .indexed_keys = LENGTH});
    int32_t tokens[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        tokens[i] = i * i % 383;
    token_row row = {tokens, LENGTH};
    float *hidden = POOL_ARRAY(&test->memory, float, LENGTH *WIDTH);
    float *logits = POOL_ARRAY(&test->memory, float, LENGTH *TINY_VOCABULARY);
    float *expected = POOL_ARRAY(&test->memory, float, LENGTH *TINY_VOCABULARY);
    model_file model;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model));
    replay *replayed = replay_open(test->context, &model, &(replay_settings){0});
    assert_ok(test, replayed && replay_run(replayed, &(replay_job){.rows = &row, .count = 1, .hidden = &hidden}));
    model_head head = replay_head(replayed);
    assert_ok(test, head_logits(test->context, &head, hidden, LENGTH, 0, TINY_VOCABULARY, logits) &&
                        engine_row_logits(test->context, &model, row, TINY_VOCABULARY, expected));
    for (int i = 0; i < LENGTH * TINY_VOCABULARY; i++)
        assert_near(logits[i], expected[i], 5e-4);
    replay_close(replayed);
    model_close(&model);
}

static void importance_passes_between_snug_and_the_stock_tools(void **state) {
    fixture *test = *state;
    require_deepseek4();
    write_tiny(test, "m.gguf");
    run_ok(test, "snug imatrix make m.gguf --tokens 256 -c 128 -o ours.gguf");
    run_ok(test, "llama-quantize --imatrix ours.gguf m.gguf stock.gguf Q4_1 1");
    stock_imatrix(test, "m.gguf", "theirs.gguf", 2, 1, "");
    static const char *const MATRICES[] = {"ours", "theirs"};
    for (size_t i = 0; i < COUNT_OF(MATRICES); i++) {
        outcome planned =
            run_ok(test, "snug fit m.gguf --imatrix %s.gguf --types q4_0,q8_0 --bpw 14 --dry-run", MATRICES[i]);
        assert_contains(planned.out, "attn_output_a");
    }
}

static void what_would_give_a_wrong_file_is_refused(void **state) {
    fixture *test = *state;
    require_deepseek4();
    write_tiny(test, "whole.gguf");
    assert_refused(run(test, "snug fit whole.gguf --bpw 14 --dry-run --row-length 128"), "must be 256 or more");
    damage_model(test, "whole.gguf", "m.gguf",
                 (damage){"deepseek4.attention.output_group_count", SET_COUNT, .value = 0});
    assert_refused(run(test, "snug ledger m.gguf -c 256 -dev none"), "output_group_count is 0");
    model_file model;
    assert_ok(test, model_open(test->context, "whole.gguf", MODEL_WITH_DATA, &model));
    run_ok(test, "printf '\\011' | dd of=whole.gguf bs=1 seek=%td conv=notrunc",
           model_find_tensor(&model, "blk.0.ffn_gate_tid2eid.weight")->data - model.parts[0].bytes);
    model_close(&model);
    assert_refused(run(test, "snug fit whole.gguf --bpw 14 --dry-run"), "tid2eid.weight names expert 9");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_published_recipe_has_its_published_size),          TEST(the_ledger_counts_five_caches_and_three_states),
        TEST(grouped_matrices_are_read_apart_and_stored_as_one),  TEST(a_long_row_matches_libllama),
        TEST(importance_passes_between_snug_and_the_stock_tools), TEST(what_would_give_a_wrong_file_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
