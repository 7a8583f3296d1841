/* `snug gate` on probabilities from other runtimes. */
#include "support/gate_support.h"

#include <stdio.h>

/* Rows of two options, the first a near-tie. Those from `first_bad` on are moved by `shift`; `extra` lines follow. */
static void write_answers(const char *path, int rows, int first_bad, double shift, const char *extra) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (int i = 0; i < rows; i++) {
        double p = (i == 0 ? 0.505 : i % 2 ? 0.2 : 0.9) + (i >= first_bad ? shift : 0);
        fprintf(file, "{\"id\": \"q%d\", \"source\": \"s%d\", \"probs\": [%.17g, %.17g]}\n", i, i % 4, p, 1 - p);
    }
    fputs(extra, file);
    assert_int_equal(fclose(file), 0);
}

static json_t *gate_by_kev(fixture *test, const char *verdict, const char *flags) {
    write_answers("oracle.jsonl", 40, 40, 0, "");
    return run_for_verdict(test, verdict, "gate oracle.jsonl phone.jsonl --rule kev %s", flags);
}

static void kev_allows_a_near_tie_to_flip(void **state) {
    write_string("tie.jsonl", "\xef\xbb\xbf{\"id\": \"q0\", \"probs\": [0.495, 0.505]}\r\n\r\n");
    write_answers("rest.jsonl", 40, 0, 0.001, "");
    run_ok(*state, "tail -n +2 rest.jsonl | cat tie.jsonl - | head -c -1 > phone.jsonl");
    json_t *result = gate_by_kev(*state, "PASS", "");
    assert_near(snug_result_number(result, "statistics.dp.abs_max"), 0.01, 1e-12);
    assert_near(snug_result_number(result, "statistics.dp.row_mean"), (0.01 + 39 * 0.001) / 40, 1e-12);
    assert_near(snug_result_number(result, "statistics.flips"), 0, 0);
    assert_near(snug_result_number(result, "statistics.near_tie_flips"), 1, 0);
    assert_near(snug_result_number(result, "by_source.s1.dp.abs_max"), 0.001, 1e-12);
    assert_int_equal(json_array_size(json_object_get(result, "near_ties")), 1);
    assert_string_equal(snug_result_string(result, "worst_rows.0.id"), "q0");
    assert_red(result, "swapped_context");

    outcome shown = run_ok(*state, "snug gate oracle.jsonl phone.jsonl --rule kev");
    assert_contains(shown.err, snug_result_string(result, "rule.sha256"));
    assert_contains(shown.out, snug_result_string(result, "rule.sha256"));
    assert_contains(shown.out, "near-ties");
}

static void each_bound_of_kev_can_fail_alone(void **state) {
    write_answers("phone.jsonl", 40, 39, 0.021, "");
    json_t *result = gate_by_kev(*state, "FAIL", "");
    assert_check(result, "dp.abs_max", "FAIL");
    assert_check(result, "dp.row_mean", "PASS");
    write_answers("phone.jsonl", 40, 0, 0.0021, "");
    result = gate_by_kev(*state, "FAIL", "");
    assert_check(result, "dp.abs_max", "PASS");
    assert_check(result, "dp.row_mean", "FAIL");
    write_answers("oracle.jsonl", 40, 40, 0, "{\"id\": 7, \"probs\": [0.512, 0.488]}");
    write_answers("phone.jsonl", 40, 40, 0, "{\"id\": 7, \"probs\": [0.499, 0.501]}");
    result = run_for_verdict(*state, "FAIL", "gate oracle.jsonl phone.jsonl --rule kev");
    assert_check(result, "dp.abs_max", "PASS");
    assert_check(result, "flips", "FAIL");
}

static void missing_and_non_finite_rows_fail(void **state) {
    write_answers("phone.jsonl", 39, 40, 0, "");
    assert_string_equal(snug_result_string(gate_by_kev(*state, "FAIL", ""), "missing_rows.0"), "q39");
    write_string("phone.jsonl", "");
    assert_check(gate_by_kev(*state, "FAIL", ""), "all_rows", "FAIL");
    static const char *const BROKEN[] = {"[NaN, 0.8]", "[Infinity, -Infinity]", "[null, 0.8]", "[0, 0]"};
    for (size_t i = 0; i < COUNT_OF(BROKEN); i++) {
        fixture *test = *state;
        write_answers("phone.jsonl", 39, 40, 0,
                      pool_format(&test->memory, "{\"note\": \"\\\"NaN\", \"id\": \"q39\", \"probs\": %s}", BROKEN[i]));
        json_t *result = gate_by_kev(test, "FAIL", "");
        assert_check(result, "finite", "FAIL");
        assert_check(result, "all_rows", "PASS");
    }
}

static void both_sides_hold_the_same_rows(void **state) {
    static const char GATE[] = "snug gate oracle.jsonl phone.jsonl --rule kev";
    write_answers("oracle.jsonl", 2, 2, 0, "");
    write_answers("phone.jsonl", 100, 2, 0.05, "");
    assert_refused(run(*state, GATE), "oracle.jsonl lacks 98 of the 100 rows of phone.jsonl, such as 'q2'");
    write_answers("oracle.jsonl", 40, 40, 0, "{\"id\": 7, \"source\": \"a\", \"document\": \"d\", \"probs\": [1, 0]}");
    static const char *const OTHER_ROWS[][2] = {
        {"{\"id\": 7, \"source\": \"b\", \"probs\": [1, 0]}", "the source 'b' here and 'a' in oracle.jsonl"},
        {"{\"id\": 7, \"document\": \"e\", \"probs\": [1, 0]}", "the document 'e' here and 'd' in oracle.jsonl"},
        {"{\"id\": \"q1\", \"source\": \"b\", \"probs\": [0.2, 0.8]}", "'s1' in an earlier line"},
    };
    for (size_t i = 0; i < COUNT_OF(OTHER_ROWS); i++) {
        write_answers("phone.jsonl", 40, 40, 0, OTHER_ROWS[i][0]);
        assert_refused(run(*state, GATE), OTHER_ROWS[i][1]);
    }
    write_answers("phone.jsonl", 40, 40, 0, "{\"id\": \"7\", \"probs\": [1, 0]}");
    run_ok(*state, GATE);
}

static void a_files_name_never_makes_a_verdict(void **state) {
    write_answers("oracle.jsonl", 40, 40, 0, "{\"id\": \"NaN\", \"probs\": [NaN, 0]}");
    assert_refused(run(*state, "sed s/.NaN,/[1,/ oracle.jsonl > the; snug gate oracle.jsonl the --rule kev"),
                   "the reference oracle.jsonl has no finite");
    write_string("row", "{\"id\": \"NaN\", \"probs\": [0.5, 0.2, 0.3]}");
    assert_refused(run(*state, "snug gate the row --rule kev"), "row 'NaN' has 2 options on one side and 3");
}

static void a_repeated_row_must_be_bit_equal(void **state) {
    write_answers("phone.jsonl", 40, 40, 0, "{\"id\": \"q1\", \"probs\": [0.2, 0.8]}");
    assert_check(gate_by_kev(*state, "PASS", ""), "repeat", "PASS");
    write_answers("phone.jsonl", 40, 40, 0, "{\"id\": \"q1\", \"probs\": [0.2000001, 0.8]}");
    assert_check(gate_by_kev(*state, "FAIL", ""), "repeat", "FAIL");
}

static void a_red_arm_that_stays_green_is_inconclusive(void **state) {
    write_answers("phone.jsonl", 40, 40, 0, "");
    write_string("negated.jsonl", "{\"id\": \"q1\", \"probs\": [0.8, 0.2]}");
    write_string("ignored.jsonl", "{\"id\": \"q1\", \"probs\": [0.201, 0.799]}");
    assert_red(gate_by_kev(*state, "PASS", "--red not=negated.jsonl"), "not");
    assert_check(gate_by_kev(*state, "INCONCLUSIVE", "--red negated.jsonl --red ignored.jsonl"), "red_arms",
                 "INCONCLUSIVE");
    write_string("toothless.json", "{\"bounds\": {\"dp.abs_max\": 1}}");
    run_for_verdict(*state, "INCONCLUSIVE", "gate oracle.jsonl phone.jsonl --rule toothless.json");
}

static void rows_that_chose_the_candidate_cannot_carry_it(void **state) {
    write_answers("phone.jsonl", 40, 30, 0.006, "");
    gate_by_kev(*state, "PASS", "");
    write_answers("chosen.jsonl", 30, 40, 0, "");
    assert_check(gate_by_kev(*state, "FAIL", "--chosen-on chosen.jsonl"), "unseen_rows", "FAIL");
    assert_refused(run(*state, ": > none; snug gate oracle.jsonl oracle.jsonl --rule kev --chosen-on none"),
                   "none holds no rows");
    assert_check(gate_by_kev(*state, "INCONCLUSIVE", "--chosen-on oracle.jsonl"), "unseen_rows", "INCONCLUSIVE");
}

static void a_straddling_interval_asks_for_rows(void **state) {
    write_answers("oracle.jsonl", 40, 40, 0, "");
    write_answers("phone.jsonl", 40, 20, 0.004, "");
    write_string("rule.json", "{\"bounds\": {\"dp.row_mean\": 0.0022}}");
    json_t *result = run_for_verdict(*state, "INCONCLUSIVE", "gate oracle.jsonl phone.jsonl --rule rule.json");
    /* (1.96 · 0.002 / 0.0002)² */
    assert_near(snug_result_number(result, "checks.0.rows_needed"), 384, 100);
}

static void bad_files_are_refused(void **state) {
    static const char *const CASES[][2] = {
        {"{\"id\": \"q0\", \"probs\": [3.2, -1]}", "phone.jsonl, line 1: 3.2 is no probability"},
        {"{\"id\": \"q0\", \"probs\": [0.2, 0.3, 0.5]}", "row 'q0' has 2 options on one side and 3"},
        {"{\"probs\": [0.5, 0.5]}", "`id`"},
        {"{\"schema\": \"snug.gate_row/2\", \"id\": \"q0\", \"probs\": [0.5, 0.5]}", "reads snug.gate_row/1"},
        {"{\"id\": \"q0\", \"prob\": [0.5, 0.5]}", "`probs`"},
        {"{\"id\": \"q0\", \"probs\": [0.5, 0.5]}\n\n{\"id\": ", "line 3"},
    };
    write_answers("oracle.jsonl", 40, 40, 0, "");
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        write_string("phone.jsonl", CASES[i][0]);
        assert_refused(run(*state, "snug gate oracle.jsonl phone.jsonl --rule kev"), CASES[i][1]);
    }
    assert_refused(run(*state, "snug gate oracle.jsonl oracle.jsonl"), "--rule kev");
    assert_refused(run(*state, "snug gate oracle.jsonl typo.jsonl --rule kev"), "cannot read typo.jsonl");
    assert_refused(run(*state, "iconv -t UTF-16 oracle.jsonl > wide; snug gate wide wide --rule kev"),
                   "save it as UTF-8");
    assert_refused(run(*state, "snug gate oracle.jsonl oracle.jsonl --rule kev --rows oracle.jsonl --force"), "input");
    assert_refused(run(*state, "cp oracle.jsonl \xe8; snug gate oracle.jsonl \xe8 --rule kev --rows \xe8 --force"),
                   "input");
    write_string("rule.json", "{\"bounds\": {\"ppl.ratio\": 1.1}}");
    assert_refused(run(*state, "snug gate oracle.jsonl oracle.jsonl --rule rule.json"), "decision rows lack");
    write_string("rule.json", "{\"domains\": {\"s9\": {\"top1\": 1}}}");
    assert_refused(run(*state, "snug gate oracle.jsonl oracle.jsonl --rule rule.json"), "domain 's9'");
}

static void pipes_are_recorded_as_their_files_are(void **state) {
    write_answers("oracle.jsonl", 40, 40, 0, "");
    write_string("rule.json", "\xef\xbb\xbf{\"intervals\": false, \"bounds\": {\"flips\": 0}}\r\n");
    json_t *saved = run_for_verdict(*state, "PASS", "gate oracle.jsonl oracle.jsonl --rule rule.json");
    json_t *piped = run_for_verdict(*state, "PASS", "gate oracle.jsonl <(cat oracle.jsonl) --rule <(cat rule.json)");
    static const char *const KEYS[] = {"inputs.0.sha256", "inputs.0.bytes", "inputs.2.sha256", "inputs.2.bytes"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        assert_true(json_equal(result_get(saved, KEYS[i]), result_get(piped, KEYS[i])));
    write_answers("moved.jsonl", 40, 0, 0.05, "");
    assert_red(
        run_for_verdict(*state, "PASS",
                        "gate <(cat oracle.jsonl) <(cat oracle.jsonl) --rule kev --red moved=<(cat moved.jsonl)"),
        "moved");
    /* A gate reads this one twice. */
    piped = run_for_verdict(*state, "INCONCLUSIVE",
                            "gate oracle.jsonl oracle.jsonl --rule kev --chosen-on <(cat oracle.jsonl)");
    assert_check(piped, "unseen_rows", "INCONCLUSIVE");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(kev_allows_a_near_tie_to_flip),
        TEST(each_bound_of_kev_can_fail_alone),
        TEST(missing_and_non_finite_rows_fail),
        TEST(both_sides_hold_the_same_rows),
        TEST(a_files_name_never_makes_a_verdict),
        TEST(a_repeated_row_must_be_bit_equal),
        TEST(a_red_arm_that_stays_green_is_inconclusive),
        TEST(rows_that_chose_the_candidate_cannot_carry_it),
        TEST(a_straddling_interval_asks_for_rows),
        TEST(bad_files_are_refused),
        TEST(pipes_are_recorded_as_their_files_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
