/* The figures of `snug imatrix stats`. */
#include "base/random.h"
#include "base/result.h"
#include "format/imatrix.h"
#include "support/support.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The next figure of a table, which agrees with ours to its last printed digit, but for the error of f32 sums. */
static void assert_printed(const char **cursor, double ours) {
    char *end = NULL;
    double printed = strtod(*cursor, &end);
    const char *dot = memchr(*cursor, '.', end - *cursor);
    assert_true(end > *cursor);
    assert_near(ours * (*end == '%' ? 100 : 1), printed,
                (dot ? 0.51 * pow(10, (double)(dot + 1 - end)) : 0) + 1e-4 * printed);
    *cursor = end + (*end == '%');
}

static void assert_printed_row(const char *cursor, const json_t *row, const char *const *keys) {
    for (; *keys; keys++)
        assert_printed(&cursor, snug_result_number(row, *keys));
}

/* Means over eight powers of ten, some of them inactive; one stack of four experts with different counts. */
static void write_seeded_matrix(fixture *test, const char *path) {
    static const char *const kinds[] = {"attn_k", "attn_output", "ffn_down_exps"};
    imatrix matrix = {.memory = {.context = test->context}, .chunk_size = 512, .chunk_count = 4};
    uint64_t seed = 1;
    for (int i = 0; i < 6; i++) {
        const char *name = pool_format(&test->memory, "blk.%d.%s.weight", i / 3, kinds[i % 3]);
        imatrix_entry *entry = imatrix_add(&matrix, name, 96, i % 3 == 2 ? 4 : 1);
        for (int64_t k = 0; k < entry->matrices; k++)
            entry->counts[k] = (double)(1 + random_below(&seed, 2048));
        for (int64_t k = 0; k < entry->matrices * entry->columns; k++)
            entry->means[k] = (float)pow(10, 8 * random_uniform(&seed) - 6);
    }
    assert_ok(test, imatrix_index(&matrix) && imatrix_save(&matrix, path, IMATRIX_GGUF));
    imatrix_free(&matrix);
}

/* Build 9222 divides by a context size that it has not set yet. What build 6191 printed then stands in. */
static const char *stock_statistics(fixture *test, const char *path) {
    outcome shown = run(test, "ulimit -c 0; llama-imatrix -m unused.gguf --in-file %s --show-statistics 2>&1", path);
    if (shown.status != 128 + SIGFPE)
        return shown.out;
    return run_ok(test, "cat '" SOURCE_FOLDER "/tests/imatrix/expected/statistics.txt'").out;
}

static void statistics_match_stock(void **state) {
    static const char *const tensor_keys[] = {"sum",    "min",     "max",           "mean", "deviation", "active",
                                              "values", "entropy", "entropy_share", "zd",   "cosine",    NULL};
    static const char *const layer_keys[] = {"layer", "sum", "zd", "cosine", NULL};
    fixture *test = *state;
    write_seeded_matrix(test, "seeded.gguf");
    const char *theirs = stock_statistics(test, "seeded.gguf");
    json_t *result = printed_json(test, run_ok(test, "snug imatrix stats seeded.gguf --json"));
    const json_t *tensors = result_get(result, "tensors"), *layers = result_get(result, "layers");
    assert_int_equal(json_array_size(tensors), 6);
    assert_int_equal(json_array_size(layers), 2);
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *row = json_array_get(tensors, i);
        const char *start = pool_format(&test->memory, "%5.0f\t%-20s\t", snug_result_number(row, "layer"),
                                        snug_result_string(row, "kind"));
        assert_contains(theirs, start);
        theirs = strstr(theirs, start) + strlen(start);
        assert_printed_row(theirs, row, tensor_keys);
    }
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *start = pool_format(&test->memory, "%5zu\t", i);
        assert_contains(theirs, start);
        assert_printed_row(strstr(theirs, start), json_array_get(layers, i), layer_keys);
    }
}

static json_t *statistics_of(fixture *test, imatrix *matrix) {
    assert_ok(test, imatrix_index(matrix) && imatrix_save(matrix, "m.gguf", IMATRIX_GGUF));
    imatrix_free(matrix);
    return printed_json(test, run_ok(test, "snug imatrix stats m.gguf --json"));
}

static void add_entry(imatrix *matrix, const char *name, const float means[6], const double counts[3]) {
    imatrix_entry *entry = imatrix_add(matrix, name, 2, 3);
    memcpy(entry->means, means, 6 * sizeof *means);
    memcpy(entry->counts, counts, 3 * sizeof *counts);
}

static void gives_the_worked_figures(void **state) {
    fixture *test = *state;
    imatrix matrix = {.memory = {.context = test->context}, .chunk_size = 1};
    add_entry(&matrix, "blk.0.up.weight", (float[]){1, 1, 1, 1, 1, 1}, (double[]){1, 1, 1});
    add_entry(&matrix, "blk.1.up.weight", (float[]){0, 2, 1, 1, 2, 4}, (double[]){3, 0, 1});
    json_t *result = statistics_of(test, &matrix);
    /* The second expert has no data, which leaves the means 0, 2, 2, 4 and the sums 0, 6, 0, 0, 2, 4. */
    const struct {
        const char *path;
        double value;
    } figures[] = {
        {"tensors.0.layer", 1},     {"tensors.0.sum", 8},
        {"tensors.0.min", 0},       {"tensors.0.max", 4},
        {"tensors.0.mean", 2},      {"tensors.0.deviation", sqrt(2)},
        {"tensors.0.active", 0.75}, {"tensors.0.values", 4},
        {"tensors.0.entropy", 1.5}, {"tensors.0.entropy_share", 0.75},
        {"tensors.0.zd", 0.25},     {"tensors.0.cosine", 12 / sqrt(56 * 6)},
        {"tensors.1.zd", 0},        {"tensors.1.cosine", 0},
        {"layers.1.zd", 0.25},      {"experts_without_data.0.experts.0", 1},
    };
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        assert_near(snug_result_number(result, figures[i].path), figures[i].value, 1e-12);
}

/* A page with stock llama-imatrix's two tables: entries with the sums of the first must give the averages of the
 * second. */
static void gives_the_layer_averages_of_a_published_table(void **state) {
    enum { SHRINK = 64, LAYERS = 43 };
    fixture *test = *state;
    const char *page = shared_path(test, "seeds/dsv4-128gb-recipe.txt");
    char *tensors =
        (char *)run_ok(test, "awk '$2 == \"I\" && NF >= 15 {print $3, $(NF - 10), $(NF - 4)}' %s", page).out;
    char *layers = (char *)run_ok(test, "awk '$2 == \"I\" && NF == 6 {print $4}' %s", page).out;
    imatrix matrix = {.memory = {.context = test->context}, .chunk_size = 1};
    while (tensors[1]) {
        const char *name =
            pool_format(&test->memory, "blk.%ld.t%zu.weight", strtol(tensors, &tensors, 10), matrix.count);
        double sum = strtod(tensors, &tensors);
        imatrix_entry *entry = imatrix_add(&matrix, name, strtol(tensors, &tensors, 10) / SHRINK, 1);
        entry->means[0] = (float)sum;
        entry->counts[0] = 1;
    }
    json_t *result = statistics_of(test, &matrix);
    for (int layer = 0; layer < LAYERS; layer++) {
        double published = strtod(layers, &layers);
        assert_near(snug_result_number(result, pool_format(&test->memory, "layers.%d.sum", layer)), published,
                    1e-6 * published);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(statistics_match_stock), TEST(gives_the_worked_figures),
                                       TEST(gives_the_layer_averages_of_a_published_table)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
