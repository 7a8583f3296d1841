/* Rules: their format and hash, and the verdicts that they give. */
#include "support/support.h"

#include "base/random.h"
#include "gate/rules/rule.h"

#include <string.h>

static gate_rule rule_of(fixture *test, const char *written) {
    write_string("rule.json", written);
    gate_rule rule;
    assert_ok(test, rule_load(&test->memory, "rule.json", &rule));
    return rule;
}

typedef struct {
    const char *key;
    interval value;
} given_statistic;

static judgement judge_summary(fixture *test, const gate_rule *rule, const given_statistic *given, size_t count) {
    slice_statistics all = {.positions = 100, .rows = 100, .documents = 100};
    for (size_t i = 0; i < STATISTIC_COUNT; i++) {
        all.values[i] = (interval){NAN, NAN, NAN};
        for (size_t g = 0; g < count; g++)
            if (strcmp(given[g].key, STATISTICS[i].key) == 0)
                all.values[i] = given[g].value;
    }
    judgement judged;
    assert_ok(test,
              rule_judge_summary(test->context, rule,
                                 &(score_summary){.request.intervals = true, .slices = &all, .count = 1}, &judged));
    json_array_append_new(test->kept, judged.checks);
    return judged;
}

static void the_hash_follows_meaning_and_not_layout(void **state) {
    gate_rule plain = rule_of(*state, "{\"bounds\": {\"kld.mean\": 0.02, \"top1\": 0.95}}");
    assert_string_equal(plain.hash.hex, "d7347c9c6fa01e47467ebf782f6907c5aa95de6be7aa696a527a8e9a8510afaf");
    gate_rule saved = rule_of(*state, "\xef\xbb\xbf{\r\n\"schema\": \"snug.rule/1\", \"note\": \"ship it\",\r\n"
                                      "\"bounds\": {\"top1\": 0.950, \"kld.mean\": 2e-2}}\r\n");
    assert_string_equal(plain.hash.hex, saved.hash.hex);
    static const char *const OTHERS[] = {
        "{\"bounds\": {\"kld.mean\": 0.021, \"top1\": 0.95}}",
        "{\"bounds\": {\"kld.max\": 0.02, \"top1\": 0.95}}",
        "{\"bounds\": {\"kld.mean\": 0.02, \"top1\": 0.95}, \"intervals\": false}",
        "{\"bounds\": {\"kld.mean\": 0.02, \"top1\": 0.95}, \"near_tie\": 0.5}",
        "{\"bounds\": {\"kld.mean\": 0.02}, \"domains\": {\"code\": {\"top1\": 0.95}}}",
    };
    for (size_t i = 0; i < COUNT_OF(OTHERS); i++)
        assert_string_not_equal(plain.hash.hex, rule_of(*state, OTHERS[i]).hash.hex);
}

static void a_recorded_rule_loads_again(void **state) {
    fixture *test = *state;
    gate_rule rule = rule_of(test, "{\"bounds\": {\"dp.min\": -0.1}, \"domains\": {\"a.b\": {\"top1\": 0.9}}}");
    json_t *result = result_new(test->context, "snug.test/1");
    json_array_append_new(test->kept, result);
    assert_ok(test, rule_record(test->context, &rule, "rule", result));
    assert_int_equal(json_dump_file(json_object_get(result, "rule"), "again.json", 0), 0);
    gate_rule again;
    assert_ok(test, rule_load(&test->memory, "again.json", &again));
    assert_string_equal(again.hash.hex, rule.hash.hex);
}

static void bad_rules_are_refused_with_the_cause(void **state) {
    fixture *test = *state;
    static const char *const CASES[][2] = {
        {"{\"bounds\": {\"kld.maen\": 0.02}}", "did you mean 'kld.mean'"},
        {"{\"bound\": {\"top1\": 0.9}}", "did you mean 'bounds'"},
        {"{\"domains\": {\"code\": {\"speed\": 1}}}", "unknown statistic 'speed'"},
        {"{\"bounds\": {\"near_ties\": 1}}", "unknown statistic 'near_ties'"},
        {"{\"bounds\": {\"top1\": 95}}", "write 95% as 0.95"},
        {"{\"bounds\": {\"top1\": \"0.9\"}}", "must be a number"},
        {"{\"bounds\": {\"top1\": 0.9, \"top1\": 0.1}}", "duplicate"},
        {"{\"bounds\": {\"kld.mean\": -1}}", "0 at best"},
        {"{\"bounds\": {}}", "no bounds"},
        {"{\"bounds\": [1]}", "must be an object"},
        {"{\"schema\": \"snug.rule/2\", \"bounds\": {\"top1\": 0.9}}", "snug.rule/2"},
        {"{\"sha256\": \"00\", \"bounds\": {\"top1\": 0.9}}", "has changed"},
        {"[]", "a rule is an object"},
        {"{\"bounds\":\n{", "line 2"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        write_string("rule.json", CASES[i][0]);
        assert_fails(test, rule_load(&test->memory, "rule.json", &(gate_rule){0}), CASES[i][1]);
    }
}

static void kev_gives_the_published_checks(void **state) {
    fixture *test = *state;
    static const char *const READOUTS[] = {"readout_int8lin", "candidates.aff32_k_qkv_out_v.readout",
                                           "candidates.aff32_k_qkv_out.readout", "candidates.aff32_g0_k_out.readout",
                                           "noefr33_readout"};
    static const char *const CHECKS[][2] = {
        {"dp.abs_max", "max_abs_dp"}, {"dp.row_mean", "mean_of_run_mean_abs_dp"}, {"flips", "argmax_non_near_tie"}};
    json_t *seed = json_load_file(shared_path(test, "seeds/kev-int8-gate.json"), 0, NULL);
    json_array_append_new(test->kept, seed);
    gate_rule kev;
    assert_ok(test, rule_load(&test->memory, "kev", &kev));
    assert_true(kev.near_tie == snug_result_number(seed, "readout_int8lin.bar.near_tie_top2_margin"));
    for (size_t i = 0; i < COUNT_OF(READOUTS); i++) {
        const json_t *readout = result_get(seed, READOUTS[i]), *figures = json_object_get(readout, "summary");
        double flips = snug_result_number(figures, "questions_non_near_tie") -
                       snug_result_number(figures, "argmax_equal_non_near_tie");
        const given_statistic given[] = {
            {"flips", {.mean = flips}},
            {"dp.abs_max", {.mean = snug_result_number(figures, "max_abs_dp")}},
            {"dp.row_mean", {.mean = snug_result_number(figures, "mean_of_run_mean_abs_dp")}}};
        judgement judged = judge_summary(test, &kev, given, COUNT_OF(given));
        assert_string_equal(verdict_name(judged.verdict), snug_result_string(readout, "result"));
        assert_int_equal(json_array_size(judged.checks), COUNT_OF(CHECKS));
        for (size_t c = 0; c < COUNT_OF(CHECKS); c++) {
            const json_t *check = json_array_get(judged.checks, c);
            const json_t *published = json_object_get(json_object_get(readout, "checks"), CHECKS[c][1]);
            assert_string_equal(snug_result_string(check, "name"), CHECKS[c][0]);
            assert_true(json_is_boolean(published));
            assert_string_equal(snug_result_string(check, "status"), json_is_true(published) ? "PASS" : "FAIL");
        }
    }
}

static void bounds_have_directions_and_respect_intervals(void **state) {
    static const struct {
        const char *bounds;
        snug_status verdict;
        double ratio;
    } CASES[] = {
        {"\"kld.mean\": 0.04", SNUG_PASS, 0.5},
        {"\"kld.mean\": 0.025", SNUG_INCONCLUSIVE, 0.8},
        {"\"kld.mean\": 0.016", SNUG_INCONCLUSIVE, 1.25},
        {"\"kld.mean\": 0.005", SNUG_FAIL, 4},
        {"\"top1\": 0.8", SNUG_PASS, 0.5},
        {"\"top1\": 0.95", SNUG_FAIL, 2},
        {"\"dp.min\": 0.1", SNUG_FAIL, 3},
        {"\"dp.mean\": 0.001", SNUG_INCONCLUSIVE, 0},
        {"\"ppl.ratio\": 1.1", SNUG_PASS, 0.5},
        {"\"kld.max\": 9", SNUG_FAIL, INFINITY},
        {"\"kld.mean\": 0.025, \"top1\": 0.95", SNUG_FAIL, 2},
    };
    static const given_statistic GIVEN[] = {{"kld.mean", {0.02, 0.01, 0.03}},
                                            {"top1", {0.9, 0.88, 0.92}},
                                            {"dp.min", {.mean = -0.3}},
                                            {"dp.mean", {0, -0.01, 0.01}},
                                            {"ppl.ratio", {1.05, 1.04, 1.06}}};
    fixture *test = *state;
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        gate_rule rule = rule_of(test, pool_format(&test->memory, "{\"bounds\": {%s}}", CASES[i].bounds));
        judgement judged = judge_summary(test, &rule, GIVEN, COUNT_OF(GIVEN));
        assert_int_equal(judged.verdict, CASES[i].verdict);
        assert_near(fmin(judged.ratio, 99), fmin(CASES[i].ratio, 99), 1e-9);
        assert_int_equal(judged.cautious_ratio <= 1, judged.verdict == SNUG_PASS);
        if (i == 1) /* the interval must shrink to half */
            assert_near(snug_result_number(judged.checks, "0.rows_needed"), 400, 1);
    }
}

/* One position a row and a document, with a KLD near 0.01, or near 0.1 in the domain "code". */
static evidence made_up_scores(fixture *test, size_t count) {
    panel *rows = POOL_ARRAY(&test->memory, panel, 1);
    rows->labels = POOL_ARRAY(&test->memory, row_label, count);
    rows->count = count;
    position_score *positions = POOL_ARRAY(&test->memory, position_score, count);
    evidence seen = {
        .scored = {rows, 0, POOL_ARRAY(&test->memory, row_scores, count), count, .positions = (int64_t)count}};
    uint64_t random = 1;
    for (size_t i = 0; i < count; i++) {
        const char *id = pool_format(&test->memory, "row-%zu", i);
        rows->labels[i] = (row_label){.id = id, .domain = i % 4 ? "prose" : "code", .document = id};
        positions[i] = (position_score){.kld = (i % 4 ? 0.01 : 0.1) * (0.5 + random_uniform(&random)),
                                        .confidence = 1,
                                        .margin = 0.1F,
                                        .candidate_top = i % 3 == 0,
                                        .reference_nll = 0.1 * (double)(i % 5),
                                        .candidate_nll = 0.1 * (double)(i % 7)};
        seen.scored.rows[i] = (row_scores){i, 1, &positions[i]};
    }
    return seen;
}

static snug_status verdict_on(fixture *test, size_t rows, const char *written) {
    gate_rule rule = rule_of(test, written);
    evidence seen = made_up_scores(test, rows);
    judgement judged;
    assert_ok(test, rule_judge(test->context, &rule, &seen, JUDGE_FULLY, &judged));
    snug_status verdict = judged.verdict;
    judgement_free(&judged);
    return verdict;
}

static void domains_and_few_documents(void **state) {
    assert_int_equal(verdict_on(*state, 60, "{\"bounds\": {\"kld.mean\": 0.06}}"), SNUG_PASS);
    assert_int_equal(verdict_on(*state, 60, "{\"domains\": {\"prose\": {\"kld.mean\": 0.02}}}"), SNUG_PASS);
    assert_int_equal(verdict_on(*state, 60, "{\"domains\": {\"*\": {\"kld.mean\": 0.06}}}"), SNUG_FAIL);
    assert_int_equal(verdict_on(*state, 60, "{\"domains\": {\"absent\": {\"kld.mean\": 9}}}"), SNUG_INCONCLUSIVE);
    /* Too few to resample: only what every document agrees on is decided. */
    assert_int_equal(verdict_on(*state, 4, "{\"bounds\": {\"kld.mean\": 0.048}}"), SNUG_INCONCLUSIVE);
    assert_int_equal(verdict_on(*state, 4, "{\"bounds\": {\"kld.mean\": 0.048}, \"intervals\": false}"), SNUG_PASS);
    assert_int_equal(verdict_on(*state, 4, "{\"bounds\": {\"kld.mean\": 0.2}}"), SNUG_PASS);
    assert_int_equal(verdict_on(*state, 4, "{\"bounds\": {\"kld.mean\": 0.001}}"), SNUG_FAIL);
    assert_int_equal(verdict_on(*state, 1, "{\"bounds\": {\"kld.mean\": 0.2}}"), SNUG_INCONCLUSIVE);
}

/* Each bound must be checked against the very figure that the result shows under its name. */
static void assert_boundable(fixture *test, const evidence *seen, json_t *statistics, const char *prefix) {
    static const char NOT_STATISTICS[] = " positions rows resampling near_ties near_tie_flips infinite ";
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(statistics, key, value) {
        if (strstr(key, "ci95") || strstr(NOT_STATISTICS, pool_format(&test->memory, " %s ", key)))
            continue;
        if (json_is_object(value)) {
            assert_boundable(test, seen, value, pool_format(&test->memory, "%s.", key));
            continue;
        }
        gate_rule rule = rule_of(test, pool_format(&test->memory, "{\"bounds\": {\"%s%s\": 1}}", prefix, key));
        judgement judged;
        assert_ok(test, rule_judge(test->context, &rule, seen, JUDGE_POINTS, &judged));
        assert_near(snug_result_number(judged.checks, "0.value"), json_number_value(value), 0);
        judgement_free(&judged);
    }
}

static void every_statistic_of_a_comparison_can_be_bounded(void **state) {
    fixture *test = *state;
    evidence seen = made_up_scores(test, 12);
    score_summary pooled;
    assert_ok(test, summary_make(&test->memory, &seen, &(summary_request){0}, 0.02, &pooled));
    json_t *statistics = summary_to_json(test->context, &pooled);
    assert_ok(test, statistics);
    json_array_append_new(test->kept, statistics);
    assert_boundable(test, &seen, statistics, "");
}

/* Every third argmax moves, where the reference's margin is 0.1. */
static void the_rule_says_what_a_near_tie_is(void **state) {
    assert_int_equal(verdict_on(*state, 12, "{\"bounds\": {\"flips\": 3}}"), SNUG_FAIL);
    assert_int_equal(verdict_on(*state, 12, "{\"bounds\": {\"flips\": 4}}"), SNUG_PASS);
    assert_int_equal(verdict_on(*state, 12, "{\"bounds\": {\"flips\": 0}, \"near_tie\": 0.1}"), SNUG_PASS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_hash_follows_meaning_and_not_layout),
        TEST(a_recorded_rule_loads_again),
        TEST(bad_rules_are_refused_with_the_cause),
        TEST(kev_gives_the_published_checks),
        TEST(bounds_have_directions_and_respect_intervals),
        TEST(domains_and_few_documents),
        TEST(the_rule_says_what_a_near_tie_is),
        TEST(every_statistic_of_a_comparison_can_be_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
