/* Whole models: logits against llama_decode, gradients against finite differences, and bits against other schedules. */
#include "base/random.h"
#include "engine/logits.h"
#include "replay/replay.h"
#include "support/tiny_model.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 64, ROWS = 3, LONGEST = 150 };

typedef struct {
    fixture *test;
    model_file model;
    replay *run;
    token_row rows[ROWS];
    int row_count;
    float *hidden[ROWS];
} subject;

static void subject_open(subject *s, fixture *test, tiny_model_options options, replay_settings settings) {
    static const int64_t lengths[ROWS] = {LONGEST, 7, 40};
    *s = (subject){.test = test, .row_count = ROWS};
    options.width = WIDTH;
    tiny_model_write(test, "tiny.gguf", options);
    assert_ok(test, model_open(test->context, "tiny.gguf", MODEL_WITH_DATA, &s->model));
    s->run = replay_open(test->context, &s->model, &settings);
    assert_ok(test, s->run);
    uint64_t seed = 5;
    for (int row = 0; row < ROWS; row++) {
        int32_t *tokens = POOL_ARRAY(&test->memory, int32_t, lengths[row]);
        for (int i = 0; i < lengths[row]; i++)
            tokens[i] = (int32_t)random_below(&seed, TINY_VOCABULARY);
        s->rows[row] = (token_row){tokens, lengths[row]};
        s->hidden[row] = POOL_ARRAY(&test->memory, float, lengths[row] * WIDTH);
    }
}

static void subject_close(subject *s) {
    replay_close(s->run);
    model_close(&s->model);
}

static bool subject_run(subject *s, replay_job job) {
    job.rows = s->rows;
    job.count = s->row_count;
    job.hidden = s->hidden;
    return replay_run(s->run, &job);
}

static void check_logits(fixture *test, const char *const *names) {
    float *logits = POOL_ARRAY(&test->memory, float, LONGEST *TINY_VOCABULARY);
    float *expected = POOL_ARRAY(&test->memory, float, LONGEST *TINY_VOCABULARY);
    for (const char *const *name = names; *name; name++) {
        subject s;
        print_message("%s\n", *name);
        subject_open(&s, test, (tiny_model_options){*name, .layers = 3}, (replay_settings){0});
        assert_ok(test, subject_run(&s, (replay_job){0}));
        model_head head = replay_head(s.run);
        for (int row = 0; row < ROWS; row++) {
            assert_ok(test,
                      head_logits(test->context, &head, s.hidden[row], s.rows[row].length, 0, TINY_VOCABULARY, logits));
            assert_ok(test, engine_row_logits(test->context, &s.model, s.rows[row], TINY_VOCABULARY, expected));
            /* ggml's GELU goes through a table of f16, which turns a last bit into a thousandth. */
            for (int64_t i = 0; i < s.rows[row].length * TINY_VOCABULARY; i++)
                assert_near(logits[i], expected[i], strstr(*name, "gemma") ? 1e-2 : 5e-4);
        }
        subject_close(&s);
    }
}

static void logits_match_libllama(void **state) {
    check_logits(*state, TINY_ARCHITECTURES);
    check_logits(*state, TINY_LATEST_ARCHITECTURES);
}

/* The loss is a fixed random weighting of the hidden states. For a change D to a weight, its slope is Σ gᵀ D x. */
typedef struct {
    subject *s;
    double *slopes; /* by tensor */
} probe;

static float change_at(int64_t index) {
    uint64_t state = random_stream(9, index);
    return (float)(2 * random_uniform(&state) - 1);
}

static bool weigh_hidden(void *user, size_t row, int lane, const float *hidden, float *gradient) {
    (void)lane, (void)hidden;
    const probe *p = user;
    for (int64_t i = 0; i < p->s->rows[row].length * WIDTH; i++)
        gradient[i] = change_at(-1 - i);
    return true;
}

static bool add_slopes(void *user, const tap *seen) {
    const probe *p = user;
    for (int k = 0; k < seen->site->weight_count && seen->gradients[k]; k++) {
        const model_tensor *weight = seen->site->weights[k];
        int64_t columns = weight->shape[0], rows = weight->shape[1];
        double *slope = &p->slopes[weight - p->s->model.tensors];
        for (int64_t i = 0; seen->looked_up && i < seen->count * columns; i++)
            *slope += seen->gradients[k][i] * change_at(seen->looked_up[i / columns] * columns + i % columns);
        for (int64_t i = 0; seen->inputs && i < rows * columns; i++) {
            float change = change_at(seen->matrix * rows * columns + i);
            for (int64_t t = 0; t < seen->count; t++)
                *slope += (double)change * seen->gradients[k][t * rows + i / columns] *
                          seen->inputs[t * columns + i % columns];
        }
    }
    return true;
}

static double *measure_slopes(subject *s) {
    probe p = {s, POOL_ARRAY(&s->test->memory, double, s->model.tensor_count)};
    observer watch = {.observe = add_slopes, .user = &p};
    assert_ok(s->test, subject_run(s, (replay_job){.watch = &watch, .seed = weigh_hidden}));
    return p.slopes;
}

static model_tensor changed(subject *s, const model_tensor *weight, float step) {
    model_tensor copy = *weight;
    float *values = pool_copy(&s->test->memory, weight->data, weight->bytes);
    for (uint64_t i = 0; i < weight->bytes / sizeof *values; i++)
        values[i] += step * change_at((int64_t)i);
    copy.data = (const uint8_t *)values;
    return copy;
}

static double loss_with(subject *s, const model_tensor *weight, float step) {
    model_tensor copy = changed(s, weight, step);
    replay_substitute(s->run, weight, &copy);
    assert_ok(s->test, subject_run(s, (replay_job){0}));
    replay_substitute(s->run, weight, NULL);
    double loss = 0;
    for (int row = 0; row < s->row_count; row++)
        for (int64_t i = 0; i < s->rows[row].length * WIDTH; i++)
            loss += (double)change_at(-1 - i) * s->hidden[row][i];
    return loss;
}

/* A step may flip a choice of experts, or drown in GELU's table, so the best of a few counts. */
static void check_slope(subject *s, const model_tensor *weight, double slope, double noise) {
    double measured = 0;
    for (int attempt = 0; attempt < 5; attempt++) {
        float step = 4e-3F / (float)(1 << 2 * attempt);
        measured = (loss_with(s, weight, step) - loss_with(s, weight, -step)) / (2 * step);
        if (fabs(measured - slope) < 0.02 * fabs(slope) + noise)
            return;
    }
    fail_msg("%s: slope %g by differences, %g by the rules", weight->name, measured, slope);
}

static void gradients_match_finite_differences(void **state) {
    for (const char *const *name = TINY_ARCHITECTURES; *name; name++) {
        subject s;
        print_message("%s\n", *name);
        subject_open(&s, *state, (tiny_model_options){*name, .untied = true}, (replay_settings){0});
        s.rows[0].length = 20;
        s.rows[2].length = 2;
        const double *slopes = measure_slopes(&s);
        int checked = 0;
        for (size_t i = 0; i < s.model.tensor_count; i++) {
            if (replay_tensor_uses(s.run, &s.model.tensors[i]) & (USE_PRODUCT | USE_LOOKUP)) {
                check_slope(&s, &s.model.tensors[i], slopes[i], 0.5);
                checked += fabs(slopes[i]) > 5;
            }
        }
        assert_true(checked >= 8);
        subject_close(&s);
    }
}

/* An indexer only chooses among keys, so its gradient is zero. */
static void the_latest_have_gradients_at_every_site(void **state) {
    for (const char *const *name = TINY_LATEST_ARCHITECTURES; *name; name++) {
        subject s;
        print_message("%s\n", *name);
        /* Every expert and key is chosen, so that no step flips a choice. */
        tiny_model_options options = {*name, .layers = 3, .untied = true, .experts = 2, .indexed_keys = LONGEST};
        subject_open(&s, *state, options, (replay_settings){0});
        s.rows[0].length = strcmp(*name, "deepseek4") == 0 ? LONGEST : 20;
        s.row_count = 1;
        const double *slopes = measure_slopes(&s);
        for (const tap_site *site = replay_site(s.run, 0); site->use != USE_HEAD;
             site = replay_site(s.run, site->index + 1)) {
            assert_int_equal(site->has_gradients, !strstr(site->weights[0]->name, "indexer"));
            for (int i = 0; site->has_gradients && i < site->weight_count; i++) {
                double slope = slopes[site->weights[i] - s.model.tensors];
                assert_true(slope != 0);
                /* Each of Gemma 4's layers reads GELU's table three times, and norms what comes out. */
                check_slope(&s, site->weights[i], slope, strcmp(*name, "gemma4") == 0 ? 2 : 0.5);
            }
        }
        subject_close(&s);
    }
}

static void bits_depend_on_neither_threads_nor_memory(void **state) {
    fixture *test = *state;
    const double *first_slopes = NULL;
    const float *first_hidden = NULL;
    for (int variant = 0; variant < 3; variant++) {
        subject s;
        assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = variant + 1}));
        replay_settings settings = {.memory = variant == 2 ? 1900000 : 0};
        subject_open(&s, test, (tiny_model_options){"granitemoe", .layers = 6}, settings);
        replay_needs needs;
        replay_job job = {s.rows, ROWS, .watch = &(observer){.observe = add_slopes}, .seed = weigh_hidden};
        assert_ok(test, replay_forecast(s.run, &job, &needs));
        assert_int_equal(needs.repeated > 0, variant == 2);
        const double *slopes = measure_slopes(&s);
        first_slopes = variant ? first_slopes : slopes;
        first_hidden = variant ? first_hidden : s.hidden[0];
        assert_memory_equal(slopes, first_slopes, s.model.tensor_count * sizeof *slopes);
        assert_ok(test, subject_run(&s, (replay_job){0}));
        assert_memory_equal(s.hidden[0], first_hidden, LONGEST * WIDTH * sizeof(float));
        subject_close(&s);
    }
}

static void a_trail_stands_in_for_the_early_layers(void **state) {
    fixture *test = *state;
    subject s;
    subject_open(&s, test, (tiny_model_options){.layers = 4}, (replay_settings){0});
    replay_trail *trail = replay_trail_new(test->context);
    assert_ok(test, subject_run(&s, (replay_job){.trail = trail}));
    const model_tensor *late = model_find_tensor(&s.model, "blk.2.attn_q.weight");
    const model_tensor *early = model_find_tensor(&s.model, "blk.1.ffn_down.weight");
    model_tensor late_copy = changed(&s, late, 0.1F), early_copy = changed(&s, early, 0.1F);
    replay_substitute(s.run, late, &late_copy);
    assert_ok(test, subject_run(&s, (replay_job){0}));
    const float *expected = pool_copy(&test->memory, s.hidden[2], 40 * WIDTH * sizeof(float));
    replay_substitute(s.run, early, &early_copy);
    assert_ok(test, subject_run(&s, (replay_job){.trail = trail, .first_layer = 2}));
    assert_memory_equal(s.hidden[2], expected, 40 * WIDTH * sizeof(float));
    assert_ok(test, subject_run(&s, (replay_job){.trail = trail, .first_layer = 1}));
    assert_memory_not_equal(s.hidden[2], expected, 40 * WIDTH * sizeof(float));
    replay_trail_free(trail);
    subject_close(&s);
}

typedef struct {
    float by_token[ROWS][LONGEST]; /* of plain matrices, whose taps hold every token in order */
    float by_row[ROWS];
} tapped_peaks;

static bool note_peaks(void *user, const tap *seen) {
    tapped_peaks *peaks = user;
    int64_t columns = seen->site->weights[0]->shape[0];
    for (int64_t i = 0; seen->site->use == USE_PRODUCT && i < seen->count * columns; i++) {
        float *token = &peaks->by_token[seen->row][seen->site->matrices == 1 ? i / columns : 0];
        *token = seen->site->matrices == 1 ? fmaxf(*token, fabsf(seen->inputs[i])) : *token;
        peaks->by_row[seen->row] = fmaxf(peaks->by_row[seen->row], fabsf(seen->inputs[i]));
    }
    return true;
}

static void peaks_are_those_of_the_products_inputs(void **state) {
    fixture *test = *state;
    assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = 1}));
    for (int has_experts = 0; has_experts < 2; has_experts++) {
        subject s;
        subject_open(&s, test, (tiny_model_options){.architecture = has_experts ? "granitemoe" : "llama"},
                     (replay_settings){0});
        tapped_peaks expected = {0};
        float *peaks[ROWS];
        for (int row = 0; row < ROWS; row++) {
            peaks[row] = POOL_ARRAY(&test->memory, float, s.rows[row].length);
            peaks[row][0] = 1e9F;
        }
        observer watch = {.observe = note_peaks, .user = &expected};
        assert_ok(test, subject_run(&s, (replay_job){.watch = &watch, .peaks = peaks}));
        for (int row = 0; row < ROWS; row++) {
            float largest = 0;
            for (int64_t i = 0; i < s.rows[row].length; i++) {
                largest = fmaxf(largest, peaks[row][i]);
                assert_true(has_experts ? peaks[row][i] >= expected.by_token[row][i]
                                        : peaks[row][i] == expected.by_token[row][i]);
            }
            assert_near(largest, expected.by_row[row], 0);
        }
        subject_close(&s);
    }
}

static void bad_values_are_named(void **state) {
    fixture *test = *state;
    subject s;
    subject_open(&s, test, (tiny_model_options){0}, (replay_settings){0});
    const model_tensor *weight = model_find_tensor(&s.model, "blk.1.ffn_down.weight");
    model_tensor copy = changed(&s, weight, NAN);
    replay_substitute(s.run, weight, &copy);
    assert_fails(test, subject_run(&s, (replay_job){0}), "blk.1.ffn_down.weight holds a NaN");
    copy = changed(&s, weight, 1e30F);
    assert_fails(test, subject_run(&s, (replay_job){0}), "after tensor blk.1.ffn_down.weight, at row 0, position 0");
    replay_substitute(s.run, weight, NULL);
    s.rows[1] = (token_row){(int32_t[]){TINY_VOCABULARY}, 1};
    assert_fails(test, subject_run(&s, (replay_job){0}), "asks for row 384");
    subject_close(&s);
}

static void scores_padded_with_minus_infinity_are_not_blamed(void **state) {
    subject s;
    require_deepseek4();
    subject_open(&s, *state, (tiny_model_options){.architecture = "deepseek4"}, (replay_settings){0});
    const model_tensor *weight = model_find_tensor(&s.model, "blk.1.attn_output_b.weight");
    model_tensor copy = changed(&s, weight, 1e30F);
    replay_substitute(s.run, weight, &copy);
    assert_fails(*state, subject_run(&s, (replay_job){0}), "after tensor blk.1.");
    subject_close(&s);
}

static void a_replay_that_differs_from_libllama_is_stopped(void **state) {
    fixture *test = *state;
    subject s;
    subject_open(&s, test, (tiny_model_options){0}, (replay_settings){0});
    const model_tensor *weight = model_find_tensor(&s.model, "blk.1.attn_k.weight");
    model_tensor copy = changed(&s, weight, 0.05F);
    replay_substitute(s.run, weight, &copy);
    assert_fails(test, replay_check(test->context, s.run, &s.model), "differs from llama.cpp");
    replay_close(s.run);
    /* Opening makes that check too, and nothing else in it reads a block's weights. */
    run_ok(test, "printf '\\377\\377\\377\\177' | dd of=tiny.gguf bs=1 seek=%td conv=notrunc",
           weight->data - s.model.parts[0].bytes);
    assert_fails(test, replay_open(test->context, &s.model, &(replay_settings){0}), "NaN");
    model_close(&s.model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(logits_match_libllama),
        TEST(gradients_match_finite_differences),
        TEST(the_latest_have_gradients_at_every_site),
        TEST(bits_depend_on_neither_threads_nor_memory),
        TEST(a_trail_stands_in_for_the_early_layers),
        TEST(peaks_are_those_of_the_products_inputs),
        TEST(bad_values_are_named),
        TEST(scores_padded_with_minus_infinity_are_not_blamed),
        TEST(a_replay_that_differs_from_libllama_is_stopped),

    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
