/* `snug imatrix make` against stock llama-imatrix and llama-quantize. */
#include "base/result.h"
#include "support/edited_model.h"
#include "support/importance.h"
#include "support/tiny_model.h"

#include <string.h>

/* The chunks that stock_imatrix has just read, as token ids. llama-imatrix puts BOS over the first token of each. */
static void write_stock_rows(fixture *test, int chunks) {
    json_t *ids = printed_json(test, run_ok(test, "llama-tokenize -m m.gguf -f text.txt --ids"));
    const char *rows = "";
    for (int chunk = 0; chunk < chunks; chunk++) {
        rows = pool_format(&test->memory, "%s{\"tokens\": [%d", rows, TINY_BOS);
        for (int i = 1; i < 64; i++)
            rows = pool_format(&test->memory, "%s, %.0f", rows, json_number_value(json_array_get(ids, 64 * chunk + i)));
        rows = pool_format(&test->memory, "%s]}\n", rows);
    }
    write_string("rows.jsonl", rows);
}

static void matches_stock_on_every_architecture(void **state) {
    fixture *test = *state;
    for (int i = 0; TINY_ARCHITECTURES[i]; i++) {
        tiny_model_write(test, "m.gguf",
                         (tiny_model_options){.architecture = TINY_ARCHITECTURES[i], .width = 64, .untied = true});
        stock_imatrix(test, "m.gguf", "stock.gguf", 3, 1, "--process-output");
        write_stock_rows(test, 3);
        run_ok(test, "snug imatrix make m.gguf -f rows.jsonl -c 64 --process-output -o ours.gguf --force");
        imatrix_difference difference = compare_imatrices(test, "ours.gguf", "stock.gguf");
        assert_near(difference.mean, 0, 1e-3);
        assert_near(difference.tokens, 0, 0);
    }
}

static void stock_quantizes_from_either_format(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = "granitemoe", .layers = 1});
    write_string("recipe.txt", "token_embd=iq2_xs attn_k=iq2_xs exps=q4_0");
    const char *quantize = "llama-quantize --tensor-type-file recipe.txt --imatrix";
    run_ok(test, "snug imatrix make m.gguf --tokens 512 -c 64 -o plain.gguf");
    assert_int_not_equal(run(test, "ulimit -c 0; %s plain.gguf m.gguf out.gguf Q8_0", quantize).status, 0);
    static const char *const outputs[] = {"head.gguf", "head.dat"};
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        run_ok(test, "snug imatrix make m.gguf --tokens 512 -c 64 --process-output -o %s", outputs[i]);
        assert_int_equal(model_has_magic(outputs[i]), i == 0);
        assert_null(
            strstr(run_ok(test, "%s %s m.gguf out.gguf Q8_0 2>&1", quantize, outputs[i]).out, "did not find weights"));
    }
}

static void threads_change_no_byte(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.architecture = "qwen3moe", .width = 64});
    run_ok(test, "for t in 1 3; do snug imatrix make m.gguf --tokens 1k -c 128 -t $t -o $t.gguf || exit 1; done; cmp "
                 "1.gguf 3.gguf");
}

static void a_sweep_reaches_more_experts(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){.architecture = "granitemoe", .width = 64, .layers = 1, .experts = 24});
    write_string("rows.jsonl", "{\"tokens\": [0, 9, 9, 9, 9, 9, 9, 9]}\n");
    json_t *plain =
        printed_json(test, run_ok(test, "snug imatrix make m.gguf -f rows.jsonl -c 8 -o plain.gguf --json"));
    json_t *swept = printed_json(
        test, run_ok(test, "snug imatrix make m.gguf -f rows.jsonl -c 8 --vocab-sweep -o swept.gguf --json"));
    assert_int_equal(json_array_size(result_get(plain, "experts_without_data")), 3);
    assert_int_equal(json_array_size(result_get(swept, "experts_without_data")), 0);
    assert_near(snug_result_number(swept, "tokens"), 8 + 55 * 8, 0);
}

static void refuses_before_the_work(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64});
    write_string("text.txt", "Enough words for a row or two of eight tokens.");
    assert_refused(run(test, "snug imatrix make m.gguf"), "-o");
    assert_refused(run(test, "snug imatrix make m.gguf -o m.gguf --force"), "input");
    assert_refused(run(test, "snug imatrix make m.gguf -f text.txt -c 8 -o text.txt --force"), "input");
    assert_refused(run(test, "snug imatrix make m.gguf -o out --format npy"), "gguf or dat");
    assert_refused(run(test, "snug imatrix make m.gguf -f missing.txt -o out"), "missing.txt");
    assert_refused(run(test, "snug imatrix make m.gguf --tokens 512 --memory 10MB -o out"), "raise --memory");
    assert_false(file_exists("out"));
}

static void a_slash_after_a_folder_changes_no_byte(void **state) {
    tiny_model_write(*state, "m.gguf", (tiny_model_options){.width = 64});
    run_ok(*state, "mkdir corpus; echo 'Enough words for a row or two of eight tokens.' > corpus/a.txt; "
                   "make='snug imatrix make m.gguf -c 8 --passages'; "
                   "$make -f corpus -o a && $make -f corpus/ -o b && grep -qa corpus b && cmp a b");
}

/* Only token 77 has the first feature, which the last feed-forward layer blows up. */
static void the_rows_before_a_nan_are_kept(void **state) {
    enum { WIDTH = 32, LOUD_TOKEN = 77 };
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = WIDTH, .untied = true});
    for (int token = 0; token < TINY_VOCABULARY; token++)
        scale_weights(test, "m.gguf", "token_embd.weight", token * WIDTH, token * WIDTH + 1, token == LOUD_TOKEN);
    scale_weights(test, "m.gguf", "blk.0.attn_output.weight", 0, WIDTH, 0);
    scale_weights(test, "m.gguf", "blk.0.ffn_down.weight", 0, 2 * WIDTH, 0);
    scale_weights(test, "m.gguf", "blk.1.attn_output.weight", 0, WIDTH, 0);
    write_string("good.ids", "5 6 7 8\n9 10 11 5\n6 8 10 7\n");
    run_ok(test, "(cat good.ids; echo 5 6 %d 7; echo 8 8 9 9; echo %d 5 5 5) > all.ids", LOUD_TOKEN, LOUD_TOKEN);
    run_ok(test, "for n in good all; do snug panel build m.gguf $n.ids -o $n.panel; done");
    /* First the squares overflow, and then the values themselves. */
    for (int round = 0; round < 2; round++) {
        scale_weights(test, "m.gguf", "blk.1.ffn_gate.weight", 0, 1, 1e14F);
        scale_weights(test, "m.gguf", "blk.1.ffn_up.weight", 0, 1, 1e14F);
        scale_weights(test, "m.gguf", "blk.1.ffn_down.weight", 0, INT64_MAX, 0);
        const char *kept = round ? "i-partial-2.gguf" : "i-partial.gguf";
        outcome failed = run(test, "snug imatrix make m.gguf -f all.panel -o i.gguf -t %d", 1 + 2 * round);
        assert_refused(failed, pool_format(&test->memory, "%s holds the matrix of the rows before row 3", kept));
        assert_false(file_exists("i.gguf"));
        run_ok(test, "snug imatrix make m.gguf -f good.panel -o good.gguf --force && cmp good.gguf %s", kept);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(matches_stock_on_every_architecture),
                                       TEST(stock_quantizes_from_either_format),
                                       TEST(threads_change_no_byte),
                                       TEST(a_sweep_reaches_more_experts),
                                       TEST(refuses_before_the_work),
                                       TEST(the_rows_before_a_nan_are_kept),
                                       TEST(a_slash_after_a_folder_changes_no_byte)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
