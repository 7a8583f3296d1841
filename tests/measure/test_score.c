/* Scores and summaries of made-up logits, against the plainest calculation. */
#include "base/random.h"
#include "format/base_file.h"
#include "measure/side_kinds.h"
#include "measure/summary.h"
#include "support/support.h"

enum { VOCABULARY = 2000, ROWS = 14, FROM = 3 };

typedef struct {
    side base;
    float noise;
    int64_t broken_position; /* in row 1; 0: none */
    float broken_value;
} made_up;

static float logit_at(const made_up *self, size_t row, int64_t position, int64_t token) {
    uint64_t random = random_stream(row * 1000 + position, token);
    if (row == 1 && position == self->broken_position && token == 1500)
        return self->broken_value;
    /* Sure at some positions and unsure at others. */
    double likely = pow(random_uniform(&random), 8) * (double)(2 + position % 7 * position % 5 * 80);
    return (float)(likely + self->noise * random_uniform(&random));
}

static bool make_logits(const side *base, const position_tile *tile, int64_t first, int64_t count, float *logits) {
    for (const position_span *span = tile->spans; span < tile->spans + tile->span_count; span++)
        for (int64_t i = 0; i < span->count * count; i++)
            *logits++ = logit_at((const made_up *)base, span->row, span->first + i / count, first + i % count);
    return true;
}

static made_up made_up_side(fixture *test, const panel *rows, const char *name, float noise) {
    return (made_up){
        {{.context = test->context}, name, .rows = rows, .vocabulary = VOCABULARY, .logits = make_logits}, noise, 0, 0};
}

/* Long rows that span tiles, short ones that share them, and one with nothing to score. */
static void make_rows(fixture *test, panel *out) {
    static const int LENGTHS[ROWS] = {300, 20, 3, 9, 30, 5, 12, 40, 17, 8, 25, 11, 6, 33};
    token_row rows[ROWS];
    row_label labels[ROWS];
    uint64_t random = 1;
    for (int i = 0; i < ROWS; i++) {
        int32_t *tokens = POOL_ARRAY(&test->memory, int32_t, LENGTHS[i]);
        for (int at = 0; at < LENGTHS[i]; at++)
            tokens[at] = (int32_t)random_below(&random, VOCABULARY);
        rows[i] = (token_row){tokens, LENGTHS[i]};
        labels[i] = (row_label){.id = pool_format(&test->memory, "r%d", i),
                                .domain = i % 2 ? "odd" : "even.and.dotted",
                                .document = pool_format(&test->memory, "d%d", MIN(i, 12))};
    }
    assert_ok(test, panel_from_rows(test->context, rows, labels, ROWS, VOCABULARY, NULL, out));
}

static void distribution(const made_up *from, size_t row, int64_t position, double *log_p, int *top) {
    double total = 0;
    for (int i = 0; i < VOCABULARY; i++)
        total += exp(log_p[i] = logit_at(from, row, position, i));
    for (int i = 0; i < VOCABULARY; i++)
        log_p[i] -= log(total);
    for (int rank = 0; rank < 5; rank++) {
        top[rank] = -1;
        for (int i = 0; i < VOCABULARY; i++) {
            bool taken = false;
            for (int before = 0; before < rank; before++)
                taken |= top[before] == i;
            top[rank] = !taken && (top[rank] < 0 || log_p[i] > log_p[top[rank]]) ? i : top[rank];
        }
    }
}

static void check_position(const made_up *sides, size_t row, int64_t position, const position_score *found) {
    double p[VOCABULARY], q[VOCABULARY], kld = 0;
    int p_top[5], q_top[5], shared = 0;
    distribution(&sides[0], row, position, p, p_top);
    distribution(&sides[1], row, position, q, q_top);
    for (int i = 0; i < VOCABULARY; i++)
        kld += exp(p[i]) * (p[i] - q[i]);
    for (int i = 0; i < 25; i++)
        shared += p_top[i / 5] == q_top[i % 5];
    int32_t next = sides->base.rows->rows[row].tokens[position + 1];
    assert_near(found->kld, kld, 1e-6 * kld + 1e-13);
    assert_near(found->reference_nll, -p[next], 3e-5);
    assert_near(found->candidate_nll, -q[next], 3e-5);
    assert_near(found->confidence, exp(p[p_top[0]]), 1e-6);
    assert_near(found->margin, exp(p[p_top[0]]) - exp(p[p_top[1]]), 1e-6);
    assert_near(found->top5, shared / 5.0, 1e-6);
    assert_true(found->reference_top == p_top[0] && found->candidate_top == q_top[0] && isnan(found->cosine));
}

static void every_value_matches_on_any_number_of_threads(void **state) {
    fixture *test = *state;
    panel rows;
    make_rows(test, &rows);
    made_up sides[] = {made_up_side(test, &rows, "a", 0), made_up_side(test, &rows, "b", 2),
                       made_up_side(test, &rows, "c", 0)};
    scores scored[2][2];
    for (int i = 0; i < 2; i++) {
        assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = 1 + 2 * i}));
        assert_ok(test, score_sides(&test->memory, &(score_request){.rows = &rows, .from = FROM}, &sides[0].base,
                                    (side *[]){&sides[1].base, &sides[2].base}, 2, scored[i]));
    }
    assert_int_equal(scored[0]->row_count, ROWS - 1);
    assert_memory_equal(scored[0]->rows->positions, scored[1]->rows->positions,
                        scored[0]->positions * sizeof(position_score));
    for (size_t r = 0; r < scored[0]->row_count; r++) {
        const row_scores *row = &scored[0]->rows[r];
        assert_int_equal(row->count, rows.rows[row->row].length - 1 - FROM);
        assert_true(row_scores_kld(&scored[0][1].rows[r]) == 0);
        for (int64_t i = 0; i < row->count; i++)
            check_position(sides, row->row, FROM + i, &row->positions[i]);
    }
    panel_free(&rows);
}

static double weighted_mean_kld(const json_t *bands, double positions) {
    double mean = 0;
    for (size_t i = 0; i < json_array_size(bands); i++)
        mean += snug_result_number(json_array_get(bands, i), "kld.mean") *
                snug_result_number(json_array_get(bands, i), "positions") / positions;
    return mean;
}

static void summaries_add_up(void **state) {
    fixture *test = *state;
    panel rows;
    make_rows(test, &rows);
    made_up sides[] = {made_up_side(test, &rows, "a", 0), made_up_side(test, &rows, "b", 1),
                       made_up_side(test, &rows, "c", 2)};
    scores scored[2];
    assert_ok(test, score_sides(&test->memory, &(score_request){.rows = &rows, .from = FROM}, &sides[0].base,
                                (side *[]){&sides[1].base, &sides[2].base}, 2, scored));
    json_t *summary = summary_json(test->context, scored, &(summary_request){1, true, true});
    kld_difference difference;
    assert_ok(test, summary_difference(test->context, &scored[0], &scored[1], 1, &difference));
    double count = (double)scored->positions, mean = 0, largest = 0, below_median = 0, nll = 0;
    for (int64_t i = 0; i < scored->positions; i++) {
        const position_score *at = scored->rows->positions + i;
        mean += at->kld / count;
        nll += at->candidate_nll / count;
        largest = fmax(largest, at->kld);
        below_median += at->kld < snug_result_number(summary, "kld.median");
    }
    assert_near(snug_result_number(summary, "kld.mean"), mean, 1e-12);
    assert_near(snug_result_number(summary, "kld.max"), largest, 0);
    assert_near(below_median, count / 2, 0.5);
    assert_near(log(snug_result_number(summary, "ppl.candidate")), nll, 1e-9);
    assert_near(weighted_mean_kld(json_object_get(summary, "by_position"), count), mean, 1e-12);
    assert_near(weighted_mean_kld(json_object_get(summary, "by_confidence"), count), mean, 1e-12);
    assert_true(json_array_size(json_object_get(summary, "by_confidence")) >= 3);
    assert_near(snug_result_number(summary, "resampling.count"), 12, 0);
    assert_true(snug_result_number(summary, "kld.ci95.0") < mean && mean < snug_result_number(summary, "kld.ci95.1"));
    assert_true(json_is_null(result_get(summary, "by_domain.odd.kld.ci95")));
    assert_contains(snug_result_string(summary, "by_domain.odd.resampling.note"), "too few documents");
    assert_non_null(json_object_get(json_object_get(summary, "by_domain"), "even.and.dotted"));
    assert_true(difference.kld.high < 0);
    json_decref(summary);
    panel_free(&rows);
}

static bool make_floored_logits(const side *base, const position_tile *tile, int64_t first, int64_t count,
                                float *logits) {
    for (const position_span *span = tile->spans; span < tile->spans + tile->span_count; span++) {
        for (int64_t position = span->first; position < span->first + span->count; position++, logits += count) {
            float exact[VOCABULARY], record[2 + VOCABULARY / 2];
            make_logits(base, &(position_tile){&(position_span){span->row, position, 1}, 1, 1}, 0, VOCABULARY, exact);
            if (!base_file_encode(exact, VOCABULARY, (uint8_t *)record))
                return false;
            base_file_decode((const uint8_t *)record, first, count, logits);
        }
    }
    return true;
}

static void a_base_files_floor_is_no_difference(void **state) {
    fixture *test = *state;
    panel rows;
    make_rows(test, &rows);
    made_up exact = made_up_side(test, &rows, "exact", 0), stored = exact,
            noisy = made_up_side(test, &rows, "noisy", 2);
    stored.base.clamped = true;
    stored.base.logits = make_floored_logits;
    score_request request = {.rows = &rows, .from = FROM};
    scores truth, against[2], reversed;
    assert_ok(test, score_sides(&test->memory, &request, &exact.base, &(side *){&noisy.base}, 1, &truth));
    assert_ok(test,
              score_sides(&test->memory, &request, &stored.base, (side *[]){&exact.base, &noisy.base}, 2, against));
    assert_ok(test, score_sides(&test->memory, &request, &exact.base, &(side *){&stored.base}, 1, &reversed));
    int floored = 0;
    for (int64_t i = 0; i < truth.positions; i++) {
        position_score real = truth.rows->positions[i], other = against[1].rows->positions[i];
        const position_score own[] = {against->rows->positions[i], reversed.rows->positions[i]};
        for (size_t k = 0; k < COUNT_OF(own); k++) {
            assert_near(own[k].reference_nll, real.reference_nll, 3e-4);
            assert_near(own[k].candidate_nll, real.reference_nll, 3e-4);
        }
        /* The side that is exact stays so, and the floor never adds to a difference. */
        assert_near(other.candidate_nll, real.candidate_nll, 1e-4);
        assert_true(fabsf(other.candidate_nll - other.reference_nll) <=
                    fabsf(real.candidate_nll - real.reference_nll) + 3e-4);
        if (real.reference_nll < 16)
            assert_near(other.reference_nll, real.reference_nll, 3e-4);
        floored += real.reference_nll > 30;
    }
    assert_int_in_range(floored, 50, truth.positions - 50);
    panel_free(&rows);
}

static void a_nan_is_named_and_a_zero_is_counted(void **state) {
    fixture *test = *state;
    panel rows;
    make_rows(test, &rows);
    made_up good = made_up_side(test, &rows, "good", 0), bad = made_up_side(test, &rows, "bad", 0);
    score_request request = {.rows = &rows, .selection = (size_t[]){4, 1}, .selected = 2, .from = FROM};
    scores scored;
    bad.broken_position = 7;
    bad.broken_value = NAN;
    const char *cause = "bad has a NaN or +inf among its logits at row r1, position 7";
    assert_fails(test, score_sides(&test->memory, &request, &good.base, &(side *){&bad.base}, 1, &scored), cause);
    assert_fails(test, score_sides(&test->memory, &request, &bad.base, &(side *){&good.base}, 1, &scored), cause);
    bad.broken_value = -INFINITY;
    assert_ok(test, score_sides(&test->memory, &request, &good.base, &(side *){&bad.base}, 1, &scored));
    json_t *summary = summary_json(test->context, &scored, &(summary_request){0});
    assert_true(json_is_null(result_get(summary, "kld.mean")));
    assert_near(snug_result_number(summary, "kld.infinite"), 1, 0);
    json_decref(summary);
    request.from = 29;
    assert_fails(test, score_sides(&test->memory, &request, &good.base, &(side *){&bad.base}, 1, &scored),
                 "--score-from");
    panel_free(&rows);
}

/* A sparse base file of 16,384 × 154,880 logits, of which only the last record, past 4 GiB, is written and read. */
static void offsets_past_32_bits(void **state) {
    fixture *test = *state;
    base_file_shape shape = {32770, 154880, 1};
    token_row row = {POOL_ARRAY(&test->memory, int32_t, shape.row_length), shape.row_length};
    float *logits = POOL_ARRAY(&test->memory, float, shape.vocabulary);
    uint8_t *record = pool_alloc(&test->memory, base_file_record_bytes(shape), 1);
    logits[shape.vocabulary - 1] = 14;
    output_file file;
    assert_true(base_file_encode(logits, shape.vocabulary, record));
    assert_ok(test, output_open(test->context, "big.kld", &file) && base_file_write_header(&file, shape, &row) &&
                        output_write_at(&file, base_file_row_offset(shape, 1) - base_file_record_bytes(shape), record,
                                        base_file_record_bytes(shape)) &&
                        output_commit(&file));
    output_close(&file);
    base_file stored;
    panel rows;
    scores scored;
    assert_ok(test, base_file_open(test->context, "big.kld", &stored));
    assert_ok(test, panel_from_rows(test->context, &row, NULL, 1, shape.vocabulary, NULL, &rows));
    side *both = side_from_base_file(test->context, &stored, &rows);
    assert_ok(test, score_sides(&test->memory, &(score_request){.rows = &rows, .from = shape.row_length - 2}, both,
                                &both, 1, &scored));
    assert_int_equal(scored.rows->positions->reference_top, shape.vocabulary - 1);
    assert_near(scored.rows->positions->confidence, exp(14) / (exp(14) + (double)shape.vocabulary - 1), 1e-5);
    side_close(both);
    panel_free(&rows);
    base_file_close(&stored);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_value_matches_on_any_number_of_threads),
        TEST(summaries_add_up),
        TEST(a_base_files_floor_is_no_difference),
        TEST(a_nan_is_named_and_a_zero_is_counted),
        TEST(offsets_past_32_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
