#include "base/random.h"
#include "base/text.h"
#include "format/recipe.h"
#include "support/support.h"

static void reads_rules_however_they_were_saved(void **state) {
    static const struct {
        const char *content;
        int second_line;
    } forms[] = {
        {"blk\\.1\\.ffn=q8_0\nffn_(up|down)=q4_k\n", 2},
        {"\xef\xbb\xbf# mine\r\n\r\n  blk\\.1\\.ffn = Q8_0  # keep = high\r\n\tffn_(up|down)=Q4_K \r\n", 4},
        {"blk\\.1\\.ffn=q8_0\r# old Mac\rffn_(up|down)=q4_k\r", 3},
        {"blk\\.1\\.ffn=q8_0 ffn_(up|down)=q4_k", 1},
        {"blk\\.1\\.ffn=q8_0, ffn_(up|down)=q4_K,\n", 1},
        {"--custom-q \"blk\\\\.1\\\\.ffn=q8_0,ffn_(up|down)=q4_K\"", 1},
        {"--tensor-type 'blk\\.1\\.ffn=q8_0' \\\n--tensor-type=\"ffn_(up|down)=q4_k\"\n", 2},
        {"--tensor-type 'blk\\.1\\.ffn'=q8_0 --tensor-type \"ffn_(up|down)\"=q4_k", 1},
        {"#!/bin/sh\nset -e\ncustom=\"\n# it's\nblk\\.1\\.ffn=q8_0\nffn_(up|down)=q4_k\n\"\ncustom=$(\necho "
         "\"$custom\"\n)\nx=y\n",
         6},
        {"CUSTOM='blk\\.1\\.ffn=q8_0,ffn_(up|down)=q4_k' # mine\n", 1},
    };
    fixture *test = *state;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        write_string("r.txt", forms[i].content);
        recipe rules;
        assert_ok(test, recipe_load(test->context, "r.txt", &rules));
        assert_int_equal(rules.count, 2);
        assert_string_equal(rules.rules[0].pattern, "blk\\.1\\.ffn");
        assert_string_equal(rules.rules[1].pattern, "ffn_(up|down)");
        assert_int_equal(rules.rules[1].line, forms[i].second_line);
        const recipe_rule *rule = NULL;
        assert_ok(test, recipe_match_in_model(&rules, false, "blk.1.ffn_up.weight", &rule));
        assert_int_equal(rule->type.id, GGML_TYPE_Q8_0);
        assert_ok(test, recipe_match_in_model(&rules, false, "blk.11.ffn_up.weight", &rule));
        assert_int_equal(rule->type.id, GGML_TYPE_Q4_K);
        assert_ok(test, recipe_match_in_model(&rules, false, "output.weight", &rule));
        assert_null(rule);
        recipe_free(&rules);
    }
}

static void refuses_bad_rules_by_line(void **state) {
    static const char *const cases[][2] = {
        {"a=q4_k\nblk\\.(1|2=q4_k\n", "line 2: the regex 'blk\\.(1|2' is broken"},
        {"*.ffn_up=q4_k\n", "spells the wildcard .*"},
        {"\n\nattn=q4_kk\n", "line 3: unknown type 'q4_kk'; did you mean Q4_K?"},
        {"attn=Q4_K_M\n", "did you mean Q4_K?"},
        {"a=q4_k\n(.*)*(.*)*!=q4_k\n", "line 2: the regex '(.*)*(.*)*!' backtracks without end"},
        {"attn_q q4_k\n", "line 1: 'attn_q q4_k' is no rule"},
        {"attn_q,attn_k=q4_k\n", "is no rule"},
        {"attn_q=\n", "has no type"},
        {"blk\\.[1\xe2\x80\x93"
         "5]=q4_k\n",
         "outside ASCII"},
        {"# nothing\n", "holds no rule"},
        {"\ncustom=\"\na=q4_k\n", "line 2: the quote is never closed"},
        {"custom=\"a=q4_k\"\ncustom=\"b=q4_k\"\n", "line 2: a second recipe"},
    };
    fixture *test = *state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_string("r.txt", cases[i][0]);
        recipe rules;
        assert_fails(test, recipe_load(test->context, "r.txt", &rules), cases[i][1]);
        recipe_free(&rules);
    }
}

static void refuses_too_many_rules(void **state) {
    fixture *test = *state;
    text many = {0};
    for (int i = 0; i <= RECIPE_MAX_RULES; i++)
        text_printf(&many, "a%d=q4_k\n", i);
    recipe rules;
    assert_fails(test, recipe_load(test->context, many.bytes, &rules), "at most 4096 rules");
    recipe_free(&rules);
    text_free(&many);
}

static model_tensor matrix_named(const char *name, int type) {
    return (model_tensor){name, tensor_type_of(type), 2, {256, 256, 1, 1}, 0, NULL};
}

static void writes_few_anchored_rules(void **state) {
    fixture *test = *state;
    model_tensor tensors[2 + 3 * 24] = {matrix_named("output.weight", GGML_TYPE_Q6_K),
                                        matrix_named("output_norm.weight", GGML_TYPE_F32)};
    size_t count = 2;
    for (int layer = 0; layer < 24; layer++) {
        bool special = layer < 3 || layer == 5 || layer >= 21;
        tensors[count++] = matrix_named(pool_format(&test->memory, "blk.%d.attn_output.weight", layer), GGML_TYPE_Q4_K);
        tensors[count++] = matrix_named(pool_format(&test->memory, "blk.%d.ffn_up.weight", layer), GGML_TYPE_Q4_K);
        tensors[count++] = matrix_named(pool_format(&test->memory, "blk.%d.ffn_down.weight", layer),
                                        special ? GGML_TYPE_Q8_0 : GGML_TYPE_Q4_K);
    }
    assert_string_equal(recipe_write(&test->memory, tensors, count, QUANTIZER_LLAMA),
                        "^output\\.weight$=q6_K\n"
                        "^blk\\.([0125]|2[1-3])\\.ffn_down\\.weight$=q8_0\n"
                        "^blk\\.[0-9]+\\.(attn_output|ffn_down|ffn_up)\\.weight$=q4_K\n");
}

static void written_rules_give_every_tensor_its_type(void **state) {
    static const char *const kinds[] = {"attn_q", "attn_q_a", "attn_output", "indexer.proj", "Odd, =(name"};
    static const int types[] = {GGML_TYPE_Q4_K, GGML_TYPE_BF16, 156, 338};
    enum { MOST_LAYERS = 130 };
    fixture *test = *state;
    model_tensor *tensors = POOL_ARRAY(&test->memory, model_tensor, (MOST_LAYERS + 1) * COUNT_OF(kinds));
    for (uint64_t seed = 0; seed < 40; seed++) {
        uint64_t random = seed, variety = 1 + random_below(&random, COUNT_OF(types));
        size_t count = 0;
        for (int layer = (int)random_below(&random, MOST_LAYERS); layer >= -1; layer--) {
            for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
                const char *prefix = layer < 0 ? "" : pool_format(&test->memory, "blk.%d.", layer);
                tensors[count++] = matrix_named(pool_format(&test->memory, "%s%s.weight", prefix, kinds[kind]),
                                                types[random_below(&random, variety)]);
            }
        }
        recipe rules;
        assert_ok(test,
                  recipe_load(test->context,
                              recipe_write(&test->memory, tensors, count, seed % 2 ? QUANTIZER_IK : QUANTIZER_LLAMA),
                              &rules));
        for (size_t i = 0; i < count; i++) {
            const recipe_rule *rule = NULL;
            assert_ok(test, recipe_match_in_model(&rules, false, tensors[i].name, &rule));
            assert_int_equal(rule ? rule->type.id : -1, tensors[i].type.id);
        }
        recipe_free(&rules);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(reads_rules_however_they_were_saved), TEST(refuses_bad_rules_by_line),
                                       TEST(refuses_too_many_rules), TEST(writes_few_anchored_rules),
                                       TEST(written_rules_give_every_tensor_its_type)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
