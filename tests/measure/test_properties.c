/* What must hold for the statistics of any scores, on seeded random ones. */
#include "base/random.h"
#include "measure/summary.h"
#include "support/support.h"

enum { TRIALS = 12, MOST_ROWS = 40, LONGEST_ROW = 12 };

/* Divergences over many powers of ten, with exact zeros and ties. */
static position_score random_position(uint64_t *random) {
    float kld = random_below(random, 5) ? (float)exp(3 * random_normal(random) - 6) : 0;
    float nll = (float)(8 * random_uniform(random)), confidence = (float)random_uniform(random);
    return (position_score){kld,
                            nll,
                            (float)(nll * exp(random_normal(random) / 8)),
                            confidence,
                            confidence / 2,
                            NAN,
                            0,
                            (int32_t)random_below(random, 2),
                            (float)random_below(random, 6) / 5};
}

/* Rows share documents and fall in two domains. */
static void random_rows(fixture *test, uint64_t *random, panel *out) {
    token_row rows[MOST_ROWS];
    row_label labels[MOST_ROWS];
    size_t count = 1 + random_below(random, MOST_ROWS);
    for (size_t i = 0; i < count; i++) {
        int document = (int)random_below(random, count);
        rows[i] = (token_row){POOL_ARRAY(&test->memory, int32_t, LONGEST_ROW),
                              2 + (int64_t)random_below(random, LONGEST_ROW - 1)};
        labels[i] = (row_label){.id = pool_format(&test->memory, "r%zu", i),
                                .domain = document % 2 ? "a" : "b",
                                .document = pool_format(&test->memory, "d%d", document)};
    }
    assert_ok(test, panel_from_rows(test->context, rows, labels, count, 8, NULL, out));
}

static scores random_scores(fixture *test, uint64_t random, const panel *rows, float factor) {
    scores made = {rows, 0, POOL_ARRAY(&test->memory, row_scores, rows->count), .row_count = rows->count};
    for (size_t i = 0; i < rows->count; i++) {
        position_score *positions = POOL_ARRAY(&test->memory, position_score, LONGEST_ROW);
        made.rows[i] = (row_scores){i, rows->rows[i].length - 1, positions};
        made.positions += made.rows[i].count;
        for (int64_t at = 0; at < made.rows[i].count; at++) {
            positions[at] = random_position(&random);
            positions[at].kld *= factor;
        }
    }
    return made;
}

static json_t *kept(fixture *test, json_t *value) {
    assert_ok(test, value);
    json_array_append_new(test->kept, value);
    return value;
}

static json_t *summarise(fixture *test, const scores *scored) {
    return kept(test,
                summary_json(test->context, scored, &(summary_request){1, .intervals = true, .breakdowns = true}));
}

/* A missing interval is NaN on both sides. */
static void assert_scaled(const json_t *first, const char *path, double factor, const json_t *second,
                          const char *other) {
    double expected = factor * snug_result_number(first, path), found = snug_result_number(second, other);
    if (!(isnan(expected) && isnan(found)))
        assert_near(found, expected, 1e-6 * fabs(expected));
}

static void check_summary(const json_t *summary, const json_t *of_four_times) {
    static const char *const RISING[] = {"kld.min", "kld.p0_1",   "kld.p1",  "kld.p5",  "kld.p10",
                                         "kld.p25", "kld.median", "kld.p75", "kld.p90", "kld.p95",
                                         "kld.p99", "kld.p99_9",  "kld.max"};
    for (size_t i = 1; i < COUNT_OF(RISING); i++) {
        assert_true(snug_result_number(summary, RISING[i - 1]) <= snug_result_number(summary, RISING[i]));
        assert_scaled(summary, RISING[i], 4, of_four_times, RISING[i]);
    }
    double mean = snug_result_number(summary, "kld.mean"), pooled = 0;
    assert_false(snug_result_number(summary, "kld.ci95.0") > mean || snug_result_number(summary, "kld.ci95.1") < mean);
    assert_false(snug_result_number(summary, "kld.ci95.0") < 0);
    assert_false(snug_result_number(summary, "top1_ci95.0") < 0 || snug_result_number(summary, "top1_ci95.1") > 1);
    assert_scaled(summary, "kld.ci95.0", 4, of_four_times, "kld.ci95.0");
    assert_scaled(summary, "kld.ci95.1", 4, of_four_times, "kld.ci95.1");
    const char *name = NULL;
    const json_t *domain = NULL;
    json_object_foreach(result_get(summary, "by_domain"), name, domain) pooled +=
        snug_result_number(domain, "kld.mean") * snug_result_number(domain, "positions");
    assert_near(pooled / snug_result_number(summary, "positions"), mean, 1e-9 * mean);
}

static void summaries_are_ordered_scale_with_their_values_and_pool_their_domains(void **state) {
    fixture *test = *state;
    int with_intervals = 0;
    for (uint64_t trial = 0, random = 1; trial < TRIALS; trial++) {
        panel rows;
        random_rows(test, &random, &rows);
        scores plain = random_scores(test, trial, &rows, 1), scaled = random_scores(test, trial, &rows, 4);
        const json_t *summary = summarise(test, &plain);
        check_summary(summary, summarise(test, &scaled));
        with_intervals += json_is_array(result_get(summary, "kld.ci95"));
        panel_free(&rows);
    }
    assert_int_in_range(with_intervals, 2, TRIALS - 1);
}

static void a_difference_changes_sign_with_its_sides(void **state) {
    fixture *test = *state;
    for (uint64_t trial = 0, random = 2; trial < TRIALS; trial++) {
        panel rows;
        random_rows(test, &random, &rows);
        scores first = random_scores(test, trial, &rows, 1), second = random_scores(test, TRIALS + trial, &rows, 1);
        kld_difference ahead, behind;
        assert_ok(test, summary_difference(test->context, &first, &second, 1, &ahead));
        assert_ok(test, summary_difference(test->context, &second, &first, 1, &behind));
        assert_true(ahead.kld.mean != 0);
        assert_near(ahead.kld.mean, scores_kld(&first) - scores_kld(&second), 1e-9);
        assert_near(ahead.kld.mean, -behind.kld.mean, 1e-9);
        if (interval_is_known(ahead.kld) || interval_is_known(behind.kld))
            assert_near(ahead.kld.low, -behind.kld.high, 1e-6 * fabs(ahead.kld.low));
        assert_int_equal(ahead.rows_first_wins + ahead.rows_second_wins, first.row_count);
        assert_int_equal(ahead.rows_first_wins, behind.rows_second_wins);
        panel_free(&rows);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(summaries_are_ordered_scale_with_their_values_and_pool_their_domains),
                                       TEST(a_difference_changes_sign_with_its_sides)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
