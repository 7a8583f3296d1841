/* Stored panels and capture plans: verified, changed, exported and imported. */
#include "base/file.h"
#include "panel/capture_plan.h"
#include "support/measured.h"
#include "support/tiny_model.h"

#include <string.h>

static json_t *build_panel(fixture *test) {
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64});
    measured_write_text(test, "book.txt", 2, 1);
    run_ok(test, "sed -i 's/[{}\"]//g' book.txt");
    write_string("chats.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"hello\"}]}\n");
    return printed_json(
        test,
        run_ok(test,
               "snug panel build model.gguf prose=book.txt chat=chats.jsonl --equal --tokens 32k -o my.panel --json"));
}

static void a_panel_verifies_and_serves_as_text(void **state) {
    fixture *test = *state;
    json_t *built = build_panel(test);
    assert_near(snug_result_number(built, "panel.domains.0.tokens"),
                snug_result_number(built, "panel.domains.1.tokens"), 0);
    assert_contains(run_ok(test, "snug panel verify my.panel -m model.gguf").out, "Every hash matches");
    assert_string_equal(run_ok(test, "snug panel verify my.panel >/dev/null && cut -f1,3,6 rows.tsv").out,
                        "index\tdomain\tdocument\n0\tprose\tbook.txt\n1\tchat\tchats.jsonl:1\n");
    run_ok(test, "snug panel build model.gguf my.panel -o again.panel && cmp my.panel again.panel");
    run_ok(test, "{ printf '\\357\\273\\277'; sed 's/$/\\r/' my.panel; } > windows.panel");
    json_t *compared = measured_compare(test, "model.gguf model.gguf --text windows.panel");
    assert_true(json_equal(result_get(compared, "panel"), result_get(built, "panel")));

    run_ok(test, "LC_ALL=C sed 's/<|endoftext|>/<|endofbook|>/' model.gguf > foreign.gguf");
    assert_refused(run(test, "snug panel verify my.panel -m foreign.gguf"), "different tokenizer");
    assert_refused(run(test, "snug compare foreign.gguf foreign.gguf --panel my.panel"), "different tokenizer");
    assert_refused(run(test, "snug panel build model.gguf book.txt -o book.txt --force"), "also an input");
    assert_refused(run(test, "snug panel build model.gguf book.txt -o my.panel"), "--force");
}

static void a_panel_may_be_piped_joined_or_thinned(void **state) {
    fixture *test = *state;
    json_t *built = build_panel(test);
    json_t *piped = measured_compare(test, "model.gguf model.gguf --panel <(cat my.panel)");
    assert_true(json_equal(result_get(piped, "panel"), result_get(built, "panel")));
    assert_refused(run(test, "iconv -t UTF-16 my.panel > wide; snug compare model.gguf model.gguf --panel wide"),
                   "save it as UTF-8");

    run_ok(
        test,
        "mkdir other; cd other; echo 'Another book.' > book.txt; snug panel build ../model.gguf book.txt -o my.panel");
    json_t *joined =
        printed_json(test, run_ok(test, "snug panel build model.gguf my.panel other/my.panel -o both --json"));
    assert_near(snug_result_number(joined, "panel.documents"), 3, 0);

    run_ok(test, "snug capture model.gguf --panel my.panel -o my.ref");
    assert_near(measured_kld(test, "my.ref model.gguf --panel my.panel --tokens 20"), 0, 0);
}

static void a_chat_that_is_cut_to_its_reply_keeps_its_bos(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64});
    write_string("chat.jsonl",
                 "{\"messages\": [{\"role\": \"user\", \"content\": \"When does the first ferry leave the "
                 "north pier on a Sunday?\"}, {\"role\": \"assistant\", \"content\": \"At ten.\"}]}\n");
    run_ok(test, "snug panel build model.gguf chat.jsonl -o whole.panel && "
                 "snug panel build model.gguf whole.panel --equal --tokens 24 -o cut.panel");
    panel whole, cut;
    assert_ok(test, panel_load(test->context, "whole.panel", &whole));
    assert_ok(test, panel_load(test->context, "cut.panel", &cut));
    assert_true(cut.tokens == 24 && whole.tokens > 48 && cut.labels->replies.length);
    assert_int_equal(cut.rows->tokens[0], TINY_BOS);
    panel_free(&whole);
    panel_free(&cut);
}

static void any_changed_byte_is_found(void **state) {
    fixture *test = *state;
    build_panel(test);
    char *content = file_read_text(&test->memory, "my.panel", 1 << 20, NULL);
    for (char *at = content; *at; at++) {
        panel rows;
        *at ^= 1;
        assert_false(panel_parse(test->context, "my.panel", content, &rows));
        context_begin(test->context);
        panel_free(&rows);
        *at ^= 1;
    }
    assert_refused(run(test, "sed '3s/\\[0,/[1,/' my.panel > bad.panel; snug panel verify bad.panel"),
                   "row 1: its tokens do not match");
    assert_refused(run(test, "head -n 2 my.panel > cut.panel; snug panel verify cut.panel"), "cut short");
    assert_false(file_exists("rows.tsv"));
}

static void a_table_holds_no_formula(void **state) {
    fixture *test = *state;
    build_panel(test);
    assert_contains(
        run_ok(
            test,
            "cp book.txt =sum.txt; snug panel build model.gguf ./=sum.txt -o p && snug panel verify p && cat rows.tsv")
            .out,
        "\t'=sum.txt\n");
}

static void a_plan_goes_out_and_comes_back(void **state) {
    fixture *test = *state;
    build_panel(test);
    run_ok(test, "snug panel export my.panel -o capture-plan.json && snug panel import capture-plan.json -o glm.panel "
                 "&& cmp my.panel glm.panel");
    json_t *plan = json_load_file("capture-plan.json", 0, NULL);
    json_array_append_new(test->kept, plan);
    static const char *const PUBLISHED_KEYS[] = {"bf16_files",
                                                 "capture_output_dir",
                                                 "domain_tokens.chat",
                                                 "input_manifest.path",
                                                 "input_manifest.sha256",
                                                 "rows.1.bf16_rank",
                                                 "rows.1.bf16_rank_offset",
                                                 "rows.1.domain",
                                                 "rows.1.index",
                                                 "rows.1.row_id",
                                                 "rows.1.token_count",
                                                 "rows.1.token_ids_sha256",
                                                 "rows.1.token_offset",
                                                 "schema_version",
                                                 "token_ids.bytes",
                                                 "token_ids.dtype",
                                                 "token_ids.endianness",
                                                 "token_ids.path",
                                                 "total_rows",
                                                 "total_tokens",
                                                 "vocab_size"};
    for (size_t i = 0; i < COUNT_OF(PUBLISHED_KEYS); i++)
        assert_non_null(result_get(plan, PUBLISHED_KEYS[i]));
    assert_near(snug_result_number(plan, "expected_candidate_logit_bytes"),
                2 * TINY_VOCABULARY * snug_result_number(plan, "total_tokens"), 0);
    assert_contains(run_ok(test, "sha256sum capture-plan.token-ids.i32").out,
                    snug_result_string(plan, "token_ids.sha256"));
}

/* With the keys of the GLM-5.2 panel's plan and no others. The hashes are sha256sum's. */
static void write_published_plan(fixture *test) {
    run_ok(test, "mkdir -p data/ids records");
    write_bytes("data/ids/ids.i32", (int32_t[]){7, 8, 154879, 10, 11}, 20);
    const char *sums =
        run_ok(test,
               "cd data/ids; for part in 'head -c 12' 'tail -c 8' cat; do $part ids.i32 | sha256sum | head -c 64; done")
            .out;
    write_string(
        "records/plan.json",
        pool_format(
            &test->memory,
            "{\"bf16_files\": [{\"bytes\": 1548800, \"path\": \"absent.bf16\", \"rank\": 2, \"shape\": [5, 154880]}],\n"
            "\"capture_output_dir\": \"out\", \"domain_tokens\": {\"agentic\": 3, \"code\": 2},\n"
            "\"expected_candidate_logit_bytes\": 1548800, \"input_manifest\": {}, \"rows\": [\n"
            "{\"bf16_rank\": 2, \"bf16_rank_offset\": 0, \"domain\": \"agentic\", \"index\": 0, \"row_id\": \"06c7\",\n"
            " \"token_count\": 3, \"token_ids_sha256\": \"%.64s\", \"token_offset\": 0},\n"
            "{\"bf16_rank\": 2, \"bf16_rank_offset\": 3, \"domain\": \"code\", \"index\": 1, \"row_id\": \"a41f\",\n"
            " \"token_count\": 2, \"token_ids_sha256\": \"%.64s\", \"token_offset\": 3}], \"schema_version\": 1,\n"
            "\"token_ids\": {\"bytes\": 20, \"dtype\": \"uint32\", \"endianness\": \"little\", \"path\": "
            "\"data/ids/ids.i32\",\n"
            " \"sha256\": \"%.64s\"}, \"total_rows\": 2, \"total_tokens\": 5, \"vocab_size\": 154880}\n",
            sums, sums + 64, sums + 128));
}

static void a_published_plan_is_checked_whole(void **state) {
    fixture *test = *state;
    write_published_plan(test);
    run_ok(test, "cd records; snug panel import plan.json -o ../glm.panel");
    panel rows;
    assert_ok(test, panel_load(test->context, "glm.panel", &rows));
    assert_int_equal(rows.rows[0].tokens[2], 154879);
    assert_string_equal(rows.labels[1].id, "a41f");
    panel_free(&rows);
    assert_string_equal(run_ok(test, "snug panel verify records/plan.json >/dev/null; cut -f1-4 records/rows.tsv").out,
                        "index\trow_id\tdomain\ttoken_count\n0\t06c7\tagentic\t3\n1\ta41f\tcode\t2\n");
    static const char *const CASES[][2] = {
        {"s/offset\": 3}/offset\": 2}/", "row 1: its tokens do not match"},
        {"s/offset\": 3}/offset\": 4}/", "outside the file"},
        {"s/tokens\": 5/tokens\": 6/", "total_tokens is 6"},
        {"s/\"code\": 2/\"code\": 3/", "domain_tokens"},
        {"s/version\": 1/version\": 2/", "schema_version 1"},
        {"s/little/big/", "little-endian"},
        {"s/154880}/154879}/", "outside the vocabulary"},
        {"s/a41f/06c7/", "the same id"},
        {"s/ids.i32/gone.i32/", "--token-ids"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        run_ok(test, "sed '%s' records/plan.json > changed.json", CASES[i][0]);
        assert_fails(test, panel_load_plan(test->context, "changed.json", NULL, &rows), CASES[i][1]);
        panel_free(&rows);
    }
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64, .header_only = true});
    assert_refused(run(test, "snug panel import records/plan.json -m model.gguf -o p"), "different tokenizer");
    assert_refused(
        run(test, "printf 12345678901234567890 > other; snug panel import records/plan.json --token-ids other -o p"),
        "does not match the plan's token_ids.sha256");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_panel_verifies_and_serves_as_text),
        TEST(any_changed_byte_is_found),
        TEST(a_panel_may_be_piped_joined_or_thinned),
        TEST(a_table_holds_no_formula),
        TEST(a_chat_that_is_cut_to_its_reply_keeps_its_bos),
        TEST(a_plan_goes_out_and_comes_back),
        TEST(a_published_plan_is_checked_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
