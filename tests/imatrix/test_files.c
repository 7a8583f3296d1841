/* Converting, merging and checking matrices from stock llama-imatrix. */
#include "base/result.h"
#include "format/model_writer.h"
#include "support/importance.h"
#include "support/tiny_model.h"

#include <string.h>
#include <unistd.h>

/* With so many experts, two chunks leave some without a token. */
static const tiny_model_options EXPERTS = {.architecture = "granitemoe", .width = 64, .experts = 96};

static void make_stock_pair(fixture *test) {
    tiny_model_write(test, "m.gguf", EXPERTS);
    stock_imatrix(test, "m.gguf", "stock.gguf", 2, 1, "");
    stock_imatrix(test, "m.gguf", "stock.dat", 2, 1, "--output-format dat");
}

static void conversion_keeps_every_mean(void **state) {
    fixture *test = *state;
    make_stock_pair(test);
    json_t *there = printed_json(test, run_ok(test, "snug imatrix convert stock.gguf -o ours.dat --json"));
    json_t *back = printed_json(test, run_ok(test, "snug imatrix convert ours.dat -o back.gguf --json"));
    run_ok(test, "cmp ours.dat stock.dat");
    assert_near(compare_imatrices(test, "back.gguf", "stock.gguf").mean, 0, 3e-7);
    assert_near(snug_result_number(there, "experts_without_data.0.of"), 96, 0);
    assert_true(json_equal(result_get(there, "experts_without_data"), result_get(back, "experts_without_data")));

    run_ok(test,
           "for f in stock.gguf ours.dat back.gguf; do llama-quantize --imatrix $f m.gguf $f.q Q4_0 1 || exit 1; done");
    run_ok(test, "llama-quantize m.gguf none.q Q4_0 1 && for f in *.q; do tail -c 100000 $f > $f.tail; done");
    run_ok(test, "cmp stock.gguf.q.tail ours.dat.q.tail && cmp stock.gguf.q.tail back.gguf.q.tail && ! cmp "
                 "stock.gguf.q.tail none.q.tail");
}

static void merges_as_stock_does(void **state) {
    fixture *test = *state;
    make_stock_pair(test);
    stock_imatrix(test, "m.gguf", "more.gguf", 5, 2, "");
    run_ok(test, "llama-imatrix -m m.gguf -c 64 -b 64 --in-file stock.gguf,more.gguf -o theirs.gguf");
    json_t *result = printed_json(test, run_ok(test, "snug imatrix merge stock.gguf more.gguf -o ours.gguf --json"));
    imatrix_difference difference = compare_imatrices(test, "ours.gguf", "theirs.gguf");
    assert_near(difference.mean, 0, 1e-6);
    assert_near(difference.tokens, 0, 0);
    assert_near(snug_result_number(result, "chunks"), 7, 0);
}

static void merges_across_formats(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64, .untied = true});
    stock_imatrix(test, "m.gguf", "a.gguf", 2, 1, "");
    stock_imatrix(test, "m.gguf", "b.gguf", 5, 2, "--process-output");
    run_ok(test, "snug imatrix convert b.gguf -o b.dat && snug imatrix merge a.gguf b.dat -c 64 -o mixed.gguf && "
                 "llama-imatrix -m m.gguf -c 64 -b 64 --in-file a.gguf,b.gguf -o theirs.gguf");
    assert_near(compare_imatrices(test, "mixed.gguf", "theirs.gguf").mean, 0, 1e-6);
}

static void lists_what_lacks_data(void **state) {
    fixture *test = *state;
    make_stock_pair(test);
    const char *shown = run_ok(test, "snug imatrix stats stock.dat m.gguf").out;
    assert_contains(shown, "Tensors without data: token_embd\n");
    assert_contains(shown, " of 96: ");
    assert_string_equal(strstr(shown, "Tensors without"),
                        strstr(run_ok(test, "snug imatrix stats stock.gguf m.gguf").out, "Tensors without"));
}

static void refuses_another_models_matrix(void **state) {
    static const struct {
        tiny_model_options model;
        const char *cause;
    } others[] = {
        {{.architecture = "granitemoe", .width = 96, .experts = 96}, "values for blk.0.attn_k.weight"},
        {{.architecture = "granitemoe", .width = 64, .experts = 8}, "values for blk.0.ffn_down_exps.weight"},
        {{.architecture = "granitemoe", .width = 64, .experts = 96, .layers = 1}, "no tensor blk.1."},
        {{.architecture = "granitemoe", .width = 64, .experts = 96, .layers = 3}, "no entry from blk.2 on"},
        {{.width = 64}, "no tensor blk."},
    };
    fixture *test = *state;
    make_stock_pair(test);
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        tiny_model_write(test, "other.gguf", others[i].model);
        assert_refused(run(test, "snug imatrix stats stock.gguf other.gguf"), others[i].cause);
        assert_refused(run(test, "snug imatrix stats stock.dat other.gguf"), others[i].cause);
        stock_imatrix(test, "other.gguf", "others.gguf", 2, 1, "");
        assert_refused(run(test, "snug imatrix merge stock.gguf others.gguf -o out.gguf"), "different models");
    }
    assert_false(file_exists("out.gguf"));
}

static void uses_the_entry_of_a_reshaped_weight(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64, .header_only = true});
    imatrix matrix = {.memory = {.context = test->context}};
    imatrix_add(&matrix, "blk.1.attn_k.weight", 64, 1);
    imatrix_entry *grouped = imatrix_add(&matrix, "blk.1.attn_q.weight (reshaped)", 128, 1);
    grouped->means[5] = 1;
    grouped->means[64 + 5] = 4;
    model_file model;
    assert_ok(test,
              model_open(test->context, "m.gguf", MODEL_HEADER_ONLY, &model) && imatrix_match_model(&matrix, &model));
    assert_near(imatrix_find(&matrix, "blk.1.attn_q.weight")->means[5], 2.5, 0);
    model_close(&model);
    imatrix_free(&matrix);
}

/* Whether a matrix of the first `covered` layers suits a header of three, whose last holds only the tensor `last`. */
static bool suits(fixture *test, int covered, uint32_t prediction_layers, const char *last) {
    const char *names[] = {"blk.0.attn_q.weight", "blk.1.attn_q.weight", last};
    model_writer writer = {.memory = {.context = test->context}};
    model_set_string(&writer, "general.architecture", "glm4");
    model_set_u32(&writer, "glm4.block_count", 3);
    model_set_u32(&writer, "glm4.nextn_predict_layers", prediction_layers);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        model_add_tensor(&writer, names[i], GGML_TYPE_F32, 2, (int64_t[]){32, 32});
    output_file file = {0};
    unlink("header.gguf");
    context_begin(test->context);
    assert_ok(test, output_open(test->context, "header.gguf", &file) && model_write_header(&writer, &file) &&
                        output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    imatrix matrix = {.memory = {.context = test->context}, .path = "matrix"};
    for (int i = 0; i < covered; i++)
        imatrix_add(&matrix, names[i], 32, 1);
    model_file model;
    assert_ok(test, model_open(test->context, "header.gguf", MODEL_HEADER_ONLY, &model));
    bool matches = imatrix_match_model(&matrix, &model);
    model_close(&model);
    imatrix_free(&matrix);
    return matches;
}

static void layers_that_never_run_need_no_entries(void **state) {
    fixture *test = *state;
    assert_ok(test, suits(test, 2, 1, "blk.2.attn_q.weight"));
    assert_ok(test, suits(test, 3, 1, "blk.2.attn_q.weight"));
    assert_ok(test, suits(test, 2, 0, "blk.2.nextn.eh_proj.weight"));
    assert_ok(test, suits(test, 2, 0, "blk.2.attn_norm.weight"));
    assert_ok(test, suits(test, 2, 0, "blk.3.attn_q.weight"));
    assert_fails(test, suits(test, 2, 0, "blk.2.attn_q.weight"), "no entry from blk.2 on");
    assert_fails(test, suits(test, 1, 1, "blk.2.attn_q.weight"), "runs 2 layers");
}

static void refuses_damaged_files(void **state) {
    fixture *test = *state;
    make_stock_pair(test);
    assert_refused(run(test, "head -c 100 stock.dat > cut; snug imatrix stats cut"), "ends within blk.0.attn_k.weight");
    assert_refused(run(test, "head -c -3 stock.dat > cut; snug imatrix stats cut"), "truncated");
    assert_refused(run(test, "head -c -3000 stock.gguf > cut; snug imatrix stats cut"), "blk.1.");
    assert_refused(run(test, "snug imatrix stats m.gguf"), "no importance matrix");
    assert_refused(run(test, "snug imatrix stats text.txt"), "no importance matrix");
    assert_refused(run(test, "snug imatrix convert stock.dat -o stock.dat --force"), "input");
    assert_refused(run(test, "snug imatrix convert stock.dat"), "-o");
    /* The first value starts at byte 35. */
    assert_refused(
        run(test,
            "printf '\\377\\377\\377\\177' | dd of=stock.dat bs=1 seek=35 conv=notrunc; snug imatrix stats stock.dat"),
        "blk.0.attn_k.weight holds nan");
}

static void no_cut_of_a_dat_passes_but_before_its_trailer(void **state) {
    fixture *test = *state;
    imatrix matrix = {.memory = {.context = test->context}, .chunk_size = 1};
    imatrix_add(&matrix, "a.weight", 3, 1)->counts[0] = 1;
    imatrix_add(&matrix, "b.weight", 2, 1)->counts[0] = 1;
    assert_ok(test, imatrix_add_dataset(&matrix, "text", 4) && imatrix_save(&matrix, "m.dat", IMATRIX_DAT));
    imatrix_free(&matrix);
    enum { ENTRIES_END = 4 + 2 * (12 + 8) + 5 * 4, END = ENTRIES_END + 12 };
    for (int size = END; size >= 0; size--) {
        assert_int_equal(truncate("m.dat", size), 0);
        context_begin(test->context);
        assert_int_equal(imatrix_open(test->context, "m.dat", 0, &matrix), size == END || size == ENTRIES_END);
        imatrix_free(&matrix);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(conversion_keeps_every_mean),
                                       TEST(merges_as_stock_does),
                                       TEST(merges_across_formats),
                                       TEST(lists_what_lacks_data),
                                       TEST(refuses_another_models_matrix),
                                       TEST(layers_that_never_run_need_no_entries),
                                       TEST(refuses_damaged_files),
                                       TEST(uses_the_entry_of_a_reshaped_weight),
                                       TEST(no_cut_of_a_dat_passes_but_before_its_trailer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
