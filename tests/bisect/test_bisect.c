/* `snug bisect`, on tiny models with faults put in. */
#include "support/gate_support.h"
#include "support/tiny_model.h"

#include "base/file.h"
#include "base/random.h"

#include <ggml.h>
#include <stdio.h>
#include <string.h>

#define ROWS "-c 16 --tokens 512"
#define BISECT "bisect exact.gguf q8.gguf --rule rule.json -o fixed.gguf "

static void write_models(fixture *test, int layers) {
    tiny_model_options options = {.width = 64, .layers = layers, .untied = true};
    tiny_model_write(test, "exact.gguf", options);
    options.type = GGML_TYPE_Q8_0;
    tiny_model_write(test, "q8.gguf", options);
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.01}}");
}

static void assert_restores_only(const json_t *result, const char *tensor) {
    assert_int_equal(json_array_size(result_get(result, "chosen.tensors")), 1);
    assert_string_equal(snug_result_string(result, "chosen.tensors.0"), tensor);
}

static void names_and_repairs_a_damaged_tensor(void **state) {
    fixture *test = *state;
    write_models(test, 10);
    damage_rows(test, "q8.gguf", "blk.5.ffn_down.weight", 0, 0);
    json_t *result = run_for_verdict(test, "PASS", BISECT ROWS " --text %s", SOURCE_FOLDER "/data/held-out");
    assert_string_equal(snug_result_string(result, "before.verdict"), "FAIL");
    assert_string_equal(snug_result_string(result, "ranking.kinds.0"), "ffn_down");
    assert_near(snug_result_number(result, "ranking.groups.0.first_layer"), 4, 0);
    assert_restores_only(result, "blk.5.ffn_down.weight");
    assert_near(snug_result_number(result, "chosen.bytes"), snug_result_number(result, "output.bytes"), 0);
    assert_red(json_object_get(result, "all_rows"), "damaged_tensor");
    assert_check(json_object_get(result, "held_out"), "unseen_rows", "PASS");
    assert_false(file_exists("fixed.gguf.bisect.json"));

    /* Every choosing row was selected, so starting from the kept activations must give what the written file does. */
    assert_near(json_array_size(json_object_get(result, "selection")), snug_result_number(result, "rows.choosing.rows"),
                0);
    assert_near(snug_result_number(result, "chosen.mean"), snug_result_number(result, "all_rows.statistics.kld.mean"),
                1e-7);

    run_ok(test, "llama-quantize --tensor-type-file fixed.recipe.txt exact.gguf stock.gguf Q8_0");
    assert_string_equal(run_ok(test, "snug recipe show stock.gguf | grep -v '^#'").out,
                        run_ok(test, "snug recipe show fixed.gguf | grep -v '^#'").out);
    json_t *again = run_for_verdict(test, "PASS", "gate exact.gguf fixed.gguf --rule rule.json --text %s " ROWS,
                                    SOURCE_FOLDER "/data/held-out");
    assert_near(snug_result_number(again, "unseen.rows"), snug_result_number(result, "rows.held_out.rows"), 0);
    assert_refused(run(test, "snug " BISECT ROWS), "--force");
}

static void repairs_an_embedding_or_a_nan(void **state) {
    write_models(*state, 2);
    damage_rows(*state, "q8.gguf", "token_embd.weight", 0, 0);
    json_t *usual = run_for_verdict(*state, "PASS", BISECT ROWS);
    assert_restores_only(usual, "token_embd.weight");

    write_models(*state, 2);
    damage_with_nan(*state, "q8.gguf", "blk.1.attn_v.weight");
    json_t *result = run_for_verdict(*state, "PASS", BISECT ROWS " --force --restore-type q8_0 --max-share 0.5");
    assert_near(snug_result_number(result, "settings.cap_parameters"),
                2 * snug_result_number(usual, "settings.cap_parameters"), 1);
    assert_restores_only(result, "blk.1.attn_v.weight");
    assert_near(snug_result_number(result, "chosen.bytes"), snug_result_number(result, "table.1.bytes"), 0);
}

static void finds_a_fault_in_other_architectures(void **state) {
    static const char *const CASES[][2] = {{"granitemoe", "blk.1.ffn_down_exps.weight"},
                                           {"qwen35", "blk.0.ssm_out.weight"}};
    write_string("rule.json", "{\"bounds\": {\"kld.median\": 0.01}}");
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        tiny_model_options options = {CASES[i][0], .width = 64};
        tiny_model_write(*state, "exact.gguf", options);
        options.type = GGML_TYPE_Q8_0;
        tiny_model_write(*state, "q8.gguf", options);
        damage_rows(*state, "q8.gguf", CASES[i][1], 0, 0);
        assert_restores_only(run_for_verdict(*state, "PASS", BISECT "-c 16 --tokens 256 --force"), CASES[i][1]);
    }
}

static void a_better_base_type_mends_what_no_kind_can(void **state) {
    write_models(*state, 2);
    tiny_model_write(*state, "q8.gguf", (tiny_model_options){.width = 64, .untied = true, .type = GGML_TYPE_Q4_0});
    json_t *result = run_for_verdict(*state, "PASS", BISECT ROWS " --base-type q8_0 --base-type q4_1");
    assert_string_equal(snug_result_string(result, "chosen.name"), "set_Q8_0");
    assert_near(snug_result_number(result, "chosen.bytes"), snug_result_number(result, "output.bytes"), 0);

    double cap = snug_result_number(result, "table.1.bytes") + 40000;
    result = run_for_verdict(*state, "FAIL", BISECT ROWS " --force --max-size %.0f", cap);
    assert_int_equal(json_array_size(json_object_get(result, "choices")), 2);
    assert_true(snug_result_number(result, "output.bytes") <= cap);
    assert_near(snug_result_number(result, "chosen.bytes"), snug_result_number(result, "output.bytes"), 0);
    assert_null(json_object_get(result, "held_out"));
}

static void write_documents(const char *path, int first, int letters) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    uint64_t random = first;
    for (int document = 0; document < 12; document++) {
        fputs("{\"text\": \"", file);
        for (int i = 0; i < 120; i++)
            fputc(first + (int)random_below(&random, letters), file);
        fputs("\"}\n", file);
    }
    assert_int_equal(fclose(file), 0);
}

/* The rows that choose hold no digit, and the candidate has its digits mixed up. */
static void a_repair_that_is_good_only_on_the_choosing_rows_fails(void **state) {
    write_models(*state, 2);
    damage_rows(*state, "q8.gguf", "blk.0.attn_v.weight", 0, 0);
    damage_rows(*state, "q8.gguf", "token_embd.weight", TINY_FIRST_BYTE + '0', 10);
    write_documents("letters.jsonl", 'A', 26);
    write_documents("digits.jsonl", '0', 10);
    json_t *result = run_for_verdict(*state, "FAIL", BISECT "-c 32 --text letters.jsonl --held-out digits.jsonl");
    assert_restores_only(result, "blk.0.attn_v.weight");
    assert_string_equal(snug_result_string(result, "all_rows.verdict"), "PASS");
    assert_string_equal(snug_result_string(result, "held_out.verdict"), "FAIL");

    run_for_verdict(*state, "INCONCLUSIVE", "gate exact.gguf fixed.gguf --rule rule.json --text letters.jsonl -c 24");
    run_for_verdict(*state, "INCONCLUSIVE", BISECT "--force --text letters.jsonl --held-out letters.jsonl");
}

/* The digits have the larger errors, but the rule is about the letters. */
static void selects_the_rows_that_break_the_rule(void **state) {
    write_models(*state, 2);
    damage_rows(*state, "q8.gguf", "token_embd.weight", TINY_FIRST_BYTE + '0', 10);
    damage_rows(*state, "q8.gguf", "blk.1.attn_v.weight", 0, 8);
    write_documents("letters.jsonl", 'A', 26);
    write_documents("digits.jsonl", '0', 10);
    write_string("rule.json", "{\"domains\": {\"letters\": {\"kld.mean\": 0.005}}}");
    json_t *result =
        run_for_verdict(*state, "PASS", BISECT "-c 32 --text letters=letters.jsonl --text digits=digits.jsonl");
    assert_string_equal(snug_result_string(result, "before.worst_rows.0.source"), "digits");
    assert_string_equal(snug_result_string(result, "ranking.kinds.0"), "attn_v");
    assert_restores_only(result, "blk.1.attn_v.weight");
}

static void simulated_types_on_decisions(void **state) {
    fixture *test = *state;
    write_models(test, 2);
    write_decisions("rows.jsonl", 30, "?", "\"labels\": [\"a\", \"b\", \"c\"]");
    write_decisions("negated.jsonl", 4, " not", "\"labels\": [\"a\", \"b\", \"c\"]");
    write_string("loose.json", "{\"bounds\": {\"dp.abs_max\": 0.1}}");
    write_string("strict.json", "{\"bounds\": {\"dp.abs_max\": 0.0001}}");
    static const char WORDS[] = "bisect exact.gguf int8-b32 --rule loose.json --decisions rows.jsonl --force";
    json_t *result = run_for_verdict(test, "PASS", "%s --target strict.json --red negated.jsonl", WORDS);
    assert_int_equal(json_array_size(result_get(result, "ranking.bases")), 3);
    assert_int_equal(json_array_size(json_object_get(result, "choices")), 2);
    assert_red(json_object_get(result, "all_rows"), "negated.jsonl");
    const json_t *table = json_object_get(result, "table"), *exact = find_named(table, "set_fp32");
    double body = snug_result_number(exact, "restored_parameters"), bytes = snug_result_number(exact, "bytes");
    assert_near(snug_result_number(find_named(table, "set_aff32"), "bytes"), bytes - body * (2 - 1.09375), 0);
    assert_near(snug_result_number(find_named(table, "set_fp32__E"), "bytes"),
                bytes - 2 * 64 * TINY_VOCABULARY * 0.9375, 0);
    assert_contains(run_ok(test, "cat int8-b32-repaired.recipe.txt").out, ".weight=int8-");

    /* Another model's answers are no failure that rounding could explain. */
    tiny_model_write(test, "other.gguf", (tiny_model_options){.width = 64, .seed = 9});
    run_for_verdict(test, "FAIL", "gate exact.gguf other.gguf --rule kev --decisions rows.jsonl --rows phone.jsonl");
    outcome ran = run(test, "snug %s --observed phone.jsonl -o none.gguf", WORDS);
    assert_int_equal(ran.status, 3);
    assert_contains(ran.out, "look to its metadata or its runtime");
    assert_false(file_exists("none.gguf"));
}

typedef struct {
    snug_context *context;
    const char *stop_at;
    bool ranked_kinds;
    const char *activations;
    int64_t score_from;
} watcher;

static void watch(void *user, const char *phase, double fraction) {
    (void)fraction;
    watcher *seen = user;
    seen->ranked_kinds |= strcmp(phase, "set_own__K_attn_q") == 0;
    if (seen->stop_at && strcmp(phase, seen->stop_at) == 0)
        snug_cancel(seen->context);
}

static json_t *bisect_watched(fixture *test, watcher *seen) {
    snug_bisect_options options = {"exact.gguf",
                                   "q8.gguf",
                                   "rule.json",
                                   .output = "fixed.gguf",
                                   .rows = {.row_length = 16, .tokens = 512, .score_from = {true, seen->score_from}},
                                   .activations = seen->activations};
    seen->context = snug_context_new();
    assert_true(snug_configure(seen->context, &(snug_settings){.force = true, .progress = watch, .user = seen}));
    json_t *result = snug_bisect(seen->context, &options);
    snug_context_free(seen->context);
    json_array_append_new(test->kept, result);
    return result;
}

static void resumes_to_the_same_result(void **state) {
    write_models(*state, 2);
    damage_rows(*state, "q8.gguf", "blk.1.ffn_up.weight", 0, 0);
    watcher stopped = {.stop_at = "set_own__G_1"}, resumed = {0}, whole = {0};
    assert_null(bisect_watched(*state, &stopped));
    assert_false(file_exists("fixed.gguf"));
    json_t *first = bisect_watched(*state, &resumed), *second = bisect_watched(*state, &whole);
    assert_true(stopped.ranked_kinds && !resumed.ranked_kinds && whole.ranked_kinds);
    assert_true(json_equal(first, second));

    assert_null(bisect_watched(*state, &stopped));
    run_ok(*state, "cp fixed.gguf.bisect.json kept; sed -i s/outcomes/lost/ fixed.gguf.bisect.json");
    assert_refused(
        run(*state,
            "snug bisect exact.gguf q8.gguf --rule rule.json -o fixed.gguf --force -c 16 --tokens 512 --score-from 0"),
        "is damaged; delete it");

    /* Another rule starts afresh. */
    run_ok(*state, "mv kept fixed.gguf.bisect.json");
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.011}}");
    assert_non_null(bisect_watched(*state, &resumed));
    assert_true(resumed.ranked_kinds);
}

/* Each run differs from the one before it in one way, and stops early. */
static void a_journal_serves_only_the_same_search(void **state) {
    write_models(*state, 2);
    damage_rows(*state, "q8.gguf", "blk.1.ffn_up.weight", 0, 0);
    watcher runs[] = {
        {0}, {.score_from = 1}, {.activations = "float", .score_from = 1}, {.activations = "float", .score_from = 1}};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        if (i == 3)
            damage_rows(*state, "q8.gguf", "blk.0.ffn_up.weight", 0, 0);
        runs[i].stop_at = "set_own__G_1";
        assert_null(bisect_watched(*state, &runs[i]));
        assert_true(runs[i].ranked_kinds);
    }
}

static void refuses_before_the_long_work(void **state) {
    static const char *const CASES[][2] = {
        {"q8.gguf -o exact.gguf --force", "also an input"},
        {"q8.gguf --recipe rule.json --force", "also an input"},
        {"q8.gguf -o same --recipe ./same", "same"},
        {"q8.gguf --max-size 1k", "raise --max-size"},
        {"q8.gguf --max-share 25", "0.25"},
        {"q8.gguf --base-type int8-b16", "simulated"},
        {"int8-b32 --base-type q8_0", "simulated"},
        {"q8.gguf --observed q8.gguf", "--decisions"},
        {"q8.gguf --panel README", "not a panel"},
        {"deeper.gguf", "no quantization of"},
    };
    write_models(*state, 2);
    write_string("README", "Plain text.");
    tiny_model_write(*state, "deeper.gguf", (tiny_model_options){.width = 64, .layers = 3, .untied = true});
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(run(*state, "snug bisect exact.gguf %s --rule rule.json --tokens 512", CASES[i][0]),
                       CASES[i][1]);
    run_ok(*state, "snug capture exact.gguf --text " SOURCE_FOLDER "/data/held-out --tokens 64 -o exact.ref");
    assert_refused(run(*state, "snug bisect exact.ref q8.gguf --rule rule.json"), "exact.ref is a capture");
    static const char *const OTHERS[] = {"fit --bpw 9", "ledger", "bench", "imatrix make -o m", "recipe show"};
    for (size_t i = 0; i < COUNT_OF(OTHERS); i++)
        assert_refused(run(*state, "snug %s exact.ref", OTHERS[i]), "exact.ref is a capture");
}

static void takes_a_plan_for_its_panel(void **state) {
    write_models(*state, 1);
    run_ok(*state,
           "snug panel build exact.gguf --built-in held-out --tokens 512 -o p && snug panel export p -o plan.json");
    json_t *result = printed_json(*state, run(*state, "snug " BISECT "--panel plan.json --json"));
    json_t *plan = printed_json(*state, run_ok(*state, "cat plan.json"));
    assert_near(snug_result_number(result, "rows.choosing.rows") + snug_result_number(result, "rows.held_out.rows"),
                json_array_size(json_object_get(plan, "rows")), 0);
    run_ok(*state, "test -s fixed.gguf");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(names_and_repairs_a_damaged_tensor),
        TEST(repairs_an_embedding_or_a_nan),
        TEST(takes_a_plan_for_its_panel),
        TEST(finds_a_fault_in_other_architectures),
        TEST(a_better_base_type_mends_what_no_kind_can),
        TEST(a_repair_that_is_good_only_on_the_choosing_rows_fails),
        TEST(selects_the_rows_that_break_the_rule),
        TEST(simulated_types_on_decisions),
        TEST(resumes_to_the_same_result),
        TEST(a_journal_serves_only_the_same_search),
        TEST(refuses_before_the_long_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
