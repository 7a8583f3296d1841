#include "base/result.h"
#include "support/clusters.h"
#include "support/support.h"

enum { PUBLISHED_CLUSTERS = 842 };

static void add_published(fixture *test, const char *name, double sign, json_t *index_of, cluster *clusters) {
    json_t *report = json_load_file(shared_path(test, name), 0, NULL);
    json_array_append_new(test->kept, report);
    const json_t *rows = json_object_get(report, "per_context_all");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *source = snug_result_string(row, "source_cluster");
        if (!json_object_get(index_of, source))
            json_object_set_new(index_of, source, json_integer((json_int_t)json_object_size(index_of)));
        assert_true(json_object_size(index_of) <= PUBLISHED_CLUSTERS);
        cluster *one = &clusters[json_integer_value(json_object_get(index_of, source))];
        one->sum += sign * snug_result_number(row, "mean_kld") * snug_result_number(row, "positions_scored");
        one->count += sign > 0 ? snug_result_number(row, "positions_scored") : 0;
    }
}

/* With 10,000 resamples an end moves by about 0.7% of the width from seed to seed, in their run as in ours. */
static void check_published(fixture *test, const cluster *clusters, interval published) {
    interval found;
    assert_ok(test, bootstrap_mean(test->context, clusters, PUBLISHED_CLUSTERS, BOOTSTRAP_DEFAULT_SEED, &found));
    print_message("%.7f, %.6f to %.6f\n", found.mean, found.low, found.high);
    assert_near(found.mean, published.mean, 1e-9);
    assert_near(found.low, published.low, 0.025 * (published.high - published.low));
    assert_near(found.high, published.high, 0.025 * (published.high - published.low));
}

static void published_intervals_come_out(void **state) {
    fixture *test = *state;
    cluster clusters[PUBLISHED_CLUSTERS] = {0};
    json_t *index_of = json_object();
    json_array_append_new(test->kept, index_of);
    add_published(test, "cases/cluster-bootstrap/kld5-10M-hyd.json", 1, index_of, clusters);
    check_published(test, clusters, (interval){0.002759625, 0.002540235, 0.003020322});
    add_published(test, "cases/cluster-bootstrap/kld5-10M-fp8.json", -1, index_of, clusters);
    check_published(test, clusters, (interval){-0.002534316, -0.002708268, -0.002382838});
}

/* bench/coverage.c does this with more trials and other numbers of documents. */
static void intervals_cover_the_true_mean(void **state) {
    fixture *test = *state;
    enum { TRIALS = 600, DOCUMENTS = 16 };
    uint64_t random = 1;
    int covered = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        cluster clusters[DOCUMENTS];
        interval found;
        clusters_simulate(&random, 0.5, clusters, DOCUMENTS);
        assert_ok(test, bootstrap_mean(test->context, clusters, DOCUMENTS, trial, &found));
        covered += found.low <= 1 && 1 <= found.high;
    }
    assert_near((double)covered / TRIALS, 0.95, 0.03);
}

static void the_seed_decides_and_threads_do_not(void **state) {
    fixture *test = *state;
    uint64_t random = 2;
    cluster clusters[40];
    interval found[3];
    clusters_simulate(&random, 0.5, clusters, 40);
    for (int i = 0; i < 3; i++) {
        assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = 1 + 2 * i}));
        assert_ok(test, bootstrap_mean(test->context, clusters, 40, i / 2, &found[i]));
    }
    assert_true(found[0].low == found[1].low && found[0].high == found[1].high);
    assert_true(found[0].low != found[2].low);
}

static void few_or_equal_clusters(void **state) {
    fixture *test = *state;
    cluster clusters[12];
    interval found;
    for (int i = 0; i < 12; i++)
        clusters[i] = (cluster){10 + i, 10 + i};
    assert_ok(test, bootstrap_mean(test->context, clusters, BOOTSTRAP_MIN_CLUSTERS - 1, 1, &found));
    assert_true(found.mean == 1 && isnan(found.low) && isnan(found.high));
    assert_ok(test, bootstrap_mean(test->context, clusters, 12, 1, &found));
    assert_true(found.low == 1 && found.high == 1);
    clusters[3].sum = 5;
    assert_ok(test, bootstrap_mean(test->context, clusters, 12, 1, &found));
    assert_true(found.low > 0.8 && found.low < found.mean && found.mean < found.high && found.high <= 1 + 1e-12);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(published_intervals_come_out),
        TEST(intervals_cover_the_true_mean),
        TEST(the_seed_decides_and_threads_do_not),
        TEST(few_or_equal_clusters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
