/* Panels from every kind of source, read back as text. */
#include "base/file.h"
#include "engine/tokenizer.h"
#include "panel/panel.h"
#include "support/measured.h"
#include "support/templated_model.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    fixture *test;
    model_file model;
    tokenizer *words;
    panel rows;
} builder;

static builder start(fixture *test) {
    builder out = {.test = test};
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 64, .header_only = true});
    assert_ok(test, model_open(test->context, "model.gguf", MODEL_HEADER_ONLY, &out.model));
    out.words = tokenizer_open(test->context, &out.model);
    assert_ok(test, out.words);
    return out;
}

static void finish(builder *work) {
    panel_free(&work->rows);
    tokenizer_close(work->words);
    model_close(&work->model);
}

/* `sources` are divided by spaces. */
static bool make(builder *work, const char *sources, panel_request request) {
    const char *items[16];
    char *rest = pool_format(&work->test->memory, "%s", sources);
    while (rest && *sources)
        items[request.sources.count++] = strsep(&rest, " ");
    request.sources.items = items;
    panel_free(&work->rows);
    return panel_make(work->test->context, &work->model, &request, &work->rows);
}

static void build(builder *work, const char *sources, panel_request request) {
    assert_ok(work->test, make(work, sources, request));
}

/* Rows are divided by a bar. */
static const char *spelled(const builder *work) {
    text out = {0};
    for (size_t i = 0; i < work->rows.count; i++) {
        text_add(&out, "|", i > 0);
        tokenizer_decode(work->words, work->rows.rows[i].tokens, work->rows.rows[i].length, &out);
    }
    const char *copy = pool_string(&work->test->memory, out.bytes, out.length);
    text_free(&out);
    return copy;
}

static void assert_reads_as(builder *work, const char *path, const char *content, const char *expected) {
    write_string(path, content);
    build(work, path, (panel_request){0});
    assert_string_equal(spelled(work), expected);
}

static int64_t tokens_in(const panel *rows, const char *domain) {
    int64_t tokens = 0;
    for (size_t i = 0; i < rows->count; i++)
        tokens += strcmp(rows->labels[i].domain, domain) == 0 ? rows->rows[i].length : 0;
    return tokens;
}

static double documents_in(builder *work) {
    json_t *summary = panel_summary(work->test->context, &work->rows);
    json_array_append_new(work->test->kept, summary);
    return snug_result_number(summary, "documents");
}

#define BOM "\xef\xbb\xbf"

static void files_as_people_save_them_give_the_clean_rows(void **state) {
    builder work = start(*state);
    static const char *const TEXTS[] = {"one é\n\ntwo\n", BOM "one é\n\ntwo\n",      "one é\r\n\r\ntwo\r\n",
                                        "one é\n\ntwo",   "\n \none é\n\ntwo\n\n\n", BOM "\r\none é\r\n\r\ntwo"};
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++)
        assert_reads_as(&work, "a.txt", TEXTS[i], "<s>one é\n\ntwo\n");
#define ONE "{\"text\": \"one\"}"
#define TWO "{\"id\": 7, \"text\": \"tw\\u00f6\"}"
    static const char *const RECORDS[] = {
        ONE "\n" TWO "\n",
        BOM ONE "\r\n" TWO "\r\n",
        ONE "\n" TWO,
        "\n" ONE "\n \n\n" TWO "\n\n",
        BOM ONE "\n" BOM TWO,
        "[" ONE ",\n" TWO "]",
        "[\n  " ONE "\n]\n[" TWO "]\n",
        "{\"a\": [NaN, -Infinity, 1e999], \"b\": 17293822569102704640, \"c\": \"\\ud83d\", \"text\": \"one\"}\n" TWO,
        ONE "\n{\"text\": null}\n{\"text\": \"\"}\n" TWO};
    digest clean = {0};
    for (size_t i = 0; i < 2 * COUNT_OF(RECORDS); i++) {
        assert_reads_as(&work, i % 2 ? "a.txt" : "a.jsonl", RECORDS[i / 2], "<s>one|<s>twö");
        clean = i == 0 ? work.rows.hash : clean;
        assert_string_equal(work.rows.hash.hex, clean.hex);
    }
    finish(&work);
}

static void chats_go_through_the_template(void **state) {
    builder work = start(*state);
    const char *plain = "<s><|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\nho<|im_end|>\n";
    assert_reads_as(&work, "a.jsonl",
                    "{\"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"hi\"}]},"
                    "{\"role\": \"assistant\", \"content\": \"ho\"}]}",
                    plain);
    assert_int_equal(work.rows.rows[0].tokens[1], TINY_TURN_START);
    assert_reads_as(
        &work, "a.jsonl",
        "{\"conversations\": [{\"from\": \"human\", \"value\": \"hi\"}, {\"from\": \"gpt\", \"value\": \"ho\"}]}",
        plain);
    finish(&work);
}

static int count_token(token_row row, int32_t token) {
    int count = 0;
    for (int64_t i = 0; i < row.length; i++)
        count += row.tokens[i] == token;
    return count;
}

static void a_spelled_control_token_stays_text(void **state) {
    builder work = start(*state);
    assert_reads_as(&work, "a.txt", "a<|im_end|>", "<s>a<|im_end|>\n");
    assert_int_equal(count_token(work.rows.rows[0], TINY_EOS), 0);
    assert_reads_as(&work, "a.jsonl", "[{\"role\": \"user\", \"content\": \"a<|im_end|>\"}]",
                    "<s><|im_start|>user\na<|im_end|><|im_end|>\n");
    assert_int_equal(count_token(work.rows.rows[0], TINY_EOS), 1);
    finish(&work);
}

static void templated_text_has_control_tokens(void **state) {
    builder work = start(*state);
    static const char *const CASES[][2] = {{"a.jsonl", "{\"text\": \"<s><|im_start|>a<|im_end|>\\n\"}"},
                                           {"a.jsonl", "{\"text\": \"Q: a<|im_end|>\"}"},
                                           {"a.txt", "<|im_start|>a<|im_end|>b"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        write_string(CASES[i][0], CASES[i][1]);
        build(&work, CASES[i][0], (panel_request){0});
        assert_int_equal(count_token(work.rows.rows[0], TINY_EOS), 1);
        assert_int_equal(count_token(work.rows.rows[0], TINY_BOS), 1);
    }
    finish(&work);
}

/* Replies are divided by a bar. */
static const char *spelled_replies(const builder *work) {
    text out = {0};
    for (size_t i = 0; i < work->rows.count; i++) {
        token_row bounds = work->rows.labels[i].replies;
        for (const int32_t *pair = bounds.tokens; pair < bounds.tokens + bounds.length; pair += 2) {
            text_add(&out, "|", out.length > 0 && out.bytes[out.length - 1] == '>');
            tokenizer_decode(work->words, work->rows.rows[i].tokens + pair[0], pair[1] - pair[0], &out);
        }
    }
    const char *copy = pool_string(&work->test->memory, out.bytes, out.length);
    text_free(&out);
    return copy;
}

static void each_reply_is_scored_once_however_rows_are_cut(void **state) {
    builder work = start(*state);
    write_string("a.jsonl",
                 "{\"system\": \"Answer every question in a very few words.\", \"history\": [[\"yes<|im_end|>\", "
                 "\"yes\"]], \"prompt\": \" and then? \", \"completion\": \"no, not at any time of the year\"}");
    static const int64_t LENGTHS[] = {2, 9, 512};
    for (size_t i = 0; i < COUNT_OF(LENGTHS); i++) {
        build(&work, "a.jsonl", (panel_request){.row_length = LENGTHS[i]});
        assert_string_equal(spelled_replies(&work), "yes<|im_end|>|no, not at any time of the year<|im_end|>");
        assert_true(longest_of_rows(work.rows.rows, work.rows.count) <= LENGTHS[i] && documents_in(&work) == 1);
    }
    digest of_replies = work.rows.hash;
    run_ok(work.test, "snug panel build model.gguf a.jsonl -o a.panel && snug panel export a.panel -o plan.json && "
                      "snug panel import plan.json -o b.panel && grep -q snug.panel/2 b.panel");
    build(&work, "b.panel", (panel_request){0});
    assert_string_equal(work.rows.hash.hex, of_replies.hex);
    assert_refused(run(work.test, "sed -i -E 's/(\"replies\":.)[0-9]+/\\11/' b.panel; snug panel verify b.panel"),
                   "sha256");
    build(&work, "a.panel", (panel_request){.whole_chats = true});
    assert_int_equal(panel_reply_tokens(&work.rows), 0);
    assert_string_not_equal(work.rows.hash.hex, of_replies.hex);
    finish(&work);
}

static void the_built_in_text_mixes_with_the_users(void **state) {
    builder work = start(*state);
    measured_write_text(work.test, "mine.jsonl", 60, 1);
    panel_request request = {.built_in = BUILT_IN_CALIBRATION, .row_length = 64, .pack = true, .max_tokens = 4096};
    build(&work, "", request);
    digest alone = work.rows.hash;
    build(&work, "built-in", request);
    assert_string_equal(work.rows.hash.hex, alone.hex);
    build(&work, "built-in prose=mine.jsonl", request);
    assert_near((double)tokens_in(&work.rows, "prose"), 2048, 64);
    assert_near((double)tokens_in(&work.rows, "built-in-prose"), 0.42 * 2048, 64);
    finish(&work);
}

static void built_in_chats_are_scored_on_their_replies(void **state) {
    builder work = start(*state);
    build(&work, "", (panel_request){.built_in = BUILT_IN_HELD_OUT, .max_tokens = 8192});
    for (size_t i = 0; i < work.rows.count; i++) {
        const row_label *label = &work.rows.labels[i];
        assert_int_equal(label->replies.length > 0, strstr(label->document, ".jsonl") != NULL);
        /* An excerpt holds what led to its reply. */
        if (label->replies.length && work.rows.rows[i].length >= 128)
            assert_true(label->replies.tokens[0] >= 32);
    }
    build(&work, "", (panel_request){.built_in = BUILT_IN_CALIBRATION, .max_tokens = 512});
    assert_int_equal(panel_reply_tokens(&work.rows), 0);
    finish(&work);
}

static void a_template_that_hides_the_replies_stops_only_the_users_text(void **state) {
    templated_model_write(*state, "odd.gguf",
                          "{% for m in messages %}{% if m.role == 'assistant' %}"
                          "{{ messages[loop.index0 - 1].content | length }}{% endif %}{{ m.content }}{% endfor %}");
    run_ok(*state, "snug panel build odd.gguf --built-in held-out -o a.panel && grep -q '\"chat\"' a.panel");
    write_string("a.jsonl", "{\"prompt\": \"a\", \"completion\": \"b\"}");
    assert_refused(run(*state, "snug panel build odd.gguf a.jsonl -o b.panel"), "--whole-chats");
}

static void chats_that_the_template_refuses_stop_only_the_users_text(void **state) {
    templated_model_write(*state, "strict.gguf",
                          "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('No tools') }}"
                          "{% endif %}{{ m.content }}{% endfor %}");
    assert_contains(run_ok(*state, "snug panel build strict.gguf --built-in held-out -o a.panel").err,
                    "chats are left out");
    run_ok(*state, "grep -q '\"chat\"' a.panel && ! grep -q '\"tools\"' a.panel");
    write_string("a.jsonl", "[{\"role\": \"tool\", \"content\": \"x\"}]");
    assert_refused(run(*state, "snug panel build strict.gguf a.jsonl -o b.panel"),
                   "a.jsonl, line 1: the model's chat template refuses");
}

/* Past the room of a sample, in each kind of file. */
static void a_large_source_is_sampled_from_end_to_end(void **state) {
    builder work = start(*state);
    run_ok(work.test,
           "seq -f \"%%06g $(seq -s ' ' 100 190)\" 12000 > a.txt; sed 's/.*/{\"text\":\"&\"}/' a.txt > a.jsonl; "
           "{ echo [; sed '$!s/$/,/' a.jsonl; echo ]; } | tr -d '\\n' | gzip -1 > a.json.gz");
    static const char *const PATHS[] = {"a.txt", "a.jsonl", "a.json.gz"};
    digest hashes[COUNT_OF(PATHS)];
    for (size_t i = 0; i < COUNT_OF(PATHS); i++) {
        build(&work, PATHS[i], (panel_request){.row_length = 8, .max_tokens = 512});
        int thirds[3] = {0};
        for (const char *row = spelled(&work); (row = strstr(row, "<s>")); row++)
            thirds[(strtol(row + 3, NULL, 10) - 1) / 4000]++;
        assert_int_equal(work.rows.tokens, 512);
        assert_true(thirds[0] >= 16 && thirds[1] >= 16 && thirds[2] >= 16);
        hashes[i] = work.rows.hash;
    }
    assert_string_equal(hashes[1].hex, hashes[2].hex);
    /* The sample lacks the first passage of the second source, which must not pass for the rest of the first. */
    run_ok(work.test, "seq -f %%gx 9000 > some.txt; echo x > little.txt");
    static const char *const BESIDE[] = {"small=little.txt large=a.txt", "small=some.txt large=a.txt"};
    for (size_t i = 0; i < COUNT_OF(BESIDE); i++) {
        build(&work, BESIDE[i], (panel_request){.row_length = 8, .max_tokens = 512});
        assert_true(tokens_in(&work.rows, "large") >= 256);
    }
    finish(&work);
}

static void a_source_larger_than_the_memory_is_read(void **state) {
    skip_under_sanitizer();
    tiny_model_write(*state, "model.gguf", (tiny_model_options){.width = 32, .header_only = true});
#define FLOOD                                                                                                          \
    "yes \"$(seq -s ' ' 200)\" | head -c 270M | snug panel build model.gguf /dev/stdin -o a.panel --force --memory "   \
    "130MB"
    run_ok(*state, FLOOD " --tokens 1k");
    assert_refused(run(*state, FLOOD), "needs --memory");
    assert_true(children_peak_bytes() < 130e6);
}

static void named_fields_token_ids_and_folders(void **state) {
    builder work = start(*state);
    write_string("qa.jsonl", "{\"a\": \"yes\", \"q\": [\"why\", \"how\"], \"text\": \"no\"}");
    build(&work, "qa.jsonl", (panel_request){.fields = {(const char *[]){"q", "a"}, 2}});
    assert_string_equal(spelled(&work), "<s>why\nhow\nyes");
    run_ok(work.test, "snug panel build model.gguf qa.jsonl --field q --field a -o qa.panel");
    assert_contains(run_ok(work.test, "cat qa.panel").out, work.rows.hash.hex);
    assert_fails(work.test, make(&work, "qa.jsonl", (panel_request){.fields = {&(const char *){"b"}, 1}}),
                 "the field 'b'");

    assert_reads_as(&work, "a.ids", "101 102 103\r\n\r\n[104, 105]", "abc|de");
    assert_reads_as(&work, "a.jsonl", "{\"token_ids\": [101, 102, 103]}\n[104, 105]", "abc|de");
    assert_reads_as(&work, "a.jsonl", "{\"input_ids\": [1, 101, 102, 1], \"attention_mask\": [0, 1, 1, 0]}", "ab");
    write_bytes("a.i32", (int32_t[]){101, 102, 103, 104, 105}, 20);
    build(&work, "a.i32", (panel_request){.row_length = 3});
    assert_string_equal(spelled(&work), "abc|de");
    assert_contains(run_ok(work.test, "head -c 12 a.i32 | sha256sum").out, work.rows.labels[0].token_hash.hex);

    run_ok(work.test, "mkdir -p f/code f/.git; echo b > f/b.txt; echo a > f/code/a.c; echo x > f/.git/x; : > f/empty");
    build(&work, "f/", (panel_request){0});
    assert_string_equal(spelled(&work), "<s>b\n|<s>a\n");
    assert_string_equal(work.rows.labels[1].domain, "code");
    assert_string_equal(work.rows.labels[1].document, "code/a.c");
    build(&work, "all=f", (panel_request){0});
    assert_int_equal(tokens_in(&work.rows, "all"), work.rows.tokens);

    run_ok(work.test, "mkdir g");
    write_string("g/a.json", "[\n {\n  \"instruction\": \"a\",\n  \"output\": \"b\"\n }\n]");
    write_string("g/settings.json", "{\n\"input\": \"a\", \"output\": \"b\"}");
    build(&work, "g", (panel_request){0});
    assert_string_equal(spelled(&work), "<s><|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nb<|im_end|>\n|"
                                        "<s>{\n\"input\": \"a\", \"output\": \"b\"}\n");
    finish(&work);
}

static void budgets_are_met_exactly(void **state) {
    builder work = start(*state);
    measured_write_text(work.test, "few.jsonl", 4, 1);
    measured_write_text(work.test, "many.jsonl", 40, 2);
    const char *sources = "few=few.jsonl many=many.jsonl";
    build(&work, "few.jsonl", (panel_request){.row_length = 50});
    int64_t few = work.rows.tokens;
    build(&work, sources, (panel_request){.row_length = 50, .equal_domains = true});
    assert_int_equal(tokens_in(&work.rows, "few"), few);
    assert_int_equal(tokens_in(&work.rows, "many"), few);
    for (int64_t each = 48; each < 54; each++) {
        build(&work, sources, (panel_request){.row_length = 50, .max_tokens = 2 * each, .equal_domains = true});
        assert_int_equal(tokens_in(&work.rows, "few"), each);
        assert_int_equal(tokens_in(&work.rows, "many"), each);
    }
    build(&work, sources, (panel_request){.row_length = 50, .max_tokens = 3000});
    assert_int_equal(work.rows.tokens, 3000);
    assert_int_equal(tokens_in(&work.rows, "few"), few);
    assert_near(documents_in(&work), 44, 0);
    build(&work, sources, (panel_request){.row_length = 300, .max_tokens = 1000, .pack = true});
    assert_int_equal(work.rows.count, 3);
    assert_int_equal(work.rows.tokens, 900);
    finish(&work);
}

static void only_a_text_that_dwarfs_the_rest_falls_into_blocks(void **state) {
    builder work = start(*state);
    measured_write_text(work.test, "twelve.jsonl", 12, 1);
    build(&work, "twelve.jsonl", (panel_request){.row_length = 8});
    assert_near(documents_in(&work), 12, 0);
    assert_int_equal(work.rows.block_tokens, 0);
    const char *whole = run_ok(work.test, "cut -d'\"' -f4 twelve.jsonl | tee long.txt").out;
    build(&work, "long.txt", (panel_request){.row_length = 17});
    assert_true(work.rows.block_tokens > 0 && documents_in(&work) >= 32);
    text joined = {0};
    for (size_t i = 0; i < work.rows.count; i++)
        tokenizer_decode(work.words, work.rows.rows[i].tokens + 1, work.rows.rows[i].length - 1, &joined);
    assert_string_equal(joined.bytes, whole);
    text_free(&joined);
    finish(&work);
}

static void the_built_in_text_covers_its_domains(void **state) {
    builder work = start(*state);
    build(&work, "", (panel_request){.built_in = BUILT_IN_HELD_OUT, .max_tokens = 8192});
    assert_int_equal(work.rows.tokens, 8192);
    assert_true(documents_in(&work) >= 60 && tokens_in(&work.rows, "tools") > 0 && tokens_in(&work.rows, "code") > 0);
    /* A search for a bound splits these in two, and with few documents in a half it lands far below the bound. */
    build(&work, "", (panel_request){.built_in = BUILT_IN_HELD_OUT, .max_tokens = 16384});
    assert_true(documents_in(&work) >= 100);
    finish(&work);
}

static void bad_sources_are_refused_by_name_and_line(void **state) {
    builder work = start(*state);
    static const char *const CASES[][3] = {
        {"latin.txt", "one\ncaf\xe9\n", "latin.txt"},
        {"latin.txt", "one\ncaf\xe9\n", "UTF-8"},
        {"a.txt", " \n", "a.txt holds no text"},
        {"a.jsonl", ONE "\n\n{\"text\": \"cut\n" ONE, "a.jsonl, line 3: broken JSON"},
        {"a.jsonl", ONE "\n{\"text\": \"a\"\n" ONE, "a.jsonl, line 2: broken JSON"},
        {"a.json", "[" ONE ",\n" ONE, "line 2: broken JSON: the list does not end"},
        {"a.json", "[" ONE "\n" ONE "]", "line 2: broken JSON: a comma"},
        {"a.jsonl", "{\"input_ids\": [1, 2], \"attention_mask\": [1]}", "an attention_mask of 1"},
        {"a.parquet", "PAR1\x15\xff", "but Parquet; save it as JSON Lines: python3 "},
        {"a.jsonl", ONE "\n{\"body\": \"x\"}",
         "line 2: the record has no \"text\", \"messages\" or \"token_ids\"; it has body"},
        {"a.jsonl", "{\"messages\": [{\"role\": \"robot\", \"content\": \"x\"}]}", "line 1: message 1: its role"},
        {"a.jsonl", "[{\"role\": \"user\", \"content\": [{\"type\": \"image_url\"}]}]", "not text"},
        {"a.jsonl", "{\"token_ids\": [1, 2.5]}", "position 1 is not a token id"},
        {"a.ids", "1 2\n3 384", "line 2: the token id 384"},
        {"a.ids", "1 -2", "line 1: expected token ids"},
        {"a.i32", "123456789", "9 bytes"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        write_string(CASES[i][0], CASES[i][1]);
        assert_fails(work.test, make(&work, CASES[i][0], (panel_request){0}), CASES[i][2]);
    }
    write_bytes("wide.txt", "\xff\xfeh\0i\0", 6);
    assert_fails(work.test, make(&work, "wide.txt", (panel_request){0}),
                 "but UTF-16; save it as UTF-8: iconv -f UTF-16 -t UTF-8 wide.txt");
    assert_fails(work.test, make(&work, "x=absent.txt", (panel_request){0}), "absent.txt");
    finish(&work);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(files_as_people_save_them_give_the_clean_rows),
        TEST(chats_go_through_the_template),
        TEST(a_spelled_control_token_stays_text),
        TEST(templated_text_has_control_tokens),
        TEST(each_reply_is_scored_once_however_rows_are_cut),
        TEST(the_built_in_text_mixes_with_the_users),
        TEST(built_in_chats_are_scored_on_their_replies),
        TEST(a_template_that_hides_the_replies_stops_only_the_users_text),
        TEST(chats_that_the_template_refuses_stop_only_the_users_text),
        TEST(a_large_source_is_sampled_from_end_to_end),
        TEST(a_source_larger_than_the_memory_is_read),
        TEST(named_fields_token_ids_and_folders),
        TEST(budgets_are_met_exactly),
        TEST(only_a_text_that_dwarfs_the_rest_falls_into_blocks),
        TEST(the_built_in_text_covers_its_domains),
        TEST(bad_sources_are_refused_by_name_and_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
