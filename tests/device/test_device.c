/* Products, sums and whole models on the software Vulkan device, against doubles and against the CPU. */
#include "base/random.h"
#include "device/state.h"
#include "replay/replay.h"
#include "support/tiny_model.h"
#include "support/vulkan.h"

#include <math.h>
#include <string.h>

/* Its slabs hold 8,192 floats, so that small matrices take several, and several trips. */
enum { SMALL_DEVICE = 2 << 20 };

static float *random_floats(fixture *test, int64_t count, float size, uint64_t seed) {
    float *values = POOL_ARRAY(&test->memory, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = size * (float)(2 * random_uniform(&seed) - 1);
    return values;
}

static double reported(const json_t *report, const char *name) {
    return snug_result_number(json_object_get(report, "device"), name);
}

/* `out` held ones before. */
static void check_product(const device_product *work, double tolerance) {
    const float *weights = (const float *)work->weight.tensor->data;
    int64_t columns = work->weight.tensor->shape[0], vector = 0;
    int64_t depth = work->backwards ? work->rows : columns, width = work->backwards ? columns : work->rows;
    for (int64_t matrix = 0; matrix < work->matrices; matrix++) {
        const float *w = weights + (work->first_row + matrix * work->rows) * columns;
        for (int64_t end = vector + work->counts[matrix]; vector < end; vector++) {
            for (int64_t j = 0; j < width; j++) {
                double sum = work->accumulate, squares = work->accumulate;
                for (int64_t k = 0; k < depth; k++) {
                    double term = (double)work->x[vector * work->x_stride + k] *
                                  w[work->backwards ? k * columns + j : j * columns + k];
                    sum += term;
                    squares += term * term;
                }
                assert_near(work->out[vector * work->out_stride + j], sum, tolerance * sqrt(squares));
            }
            assert_true(work->out[vector * work->out_stride + width] == 1);
        }
    }
}

static void products_are_as_good_as_f32_at_any_size(void **state) {
    enum { COLUMNS = 96, ROWS = 160, EXPERTS = 4, VECTORS = 80, STRIDE = 170 };
    static const int64_t counts[EXPERTS] = {1, 0, 70, 9};
    fixture *test = *state;
    use_vulkan(test, SMALL_DEVICE);
    model_tensor stack = {"stack",
                          tensor_type_of(GGML_TYPE_F32),
                          3,
                          {COLUMNS, ROWS, EXPERTS, 1},
                          .data = (uint8_t *)random_floats(test, COLUMNS * ROWS * EXPERTS, 3e5F, 1)};
    float *x = random_floats(test, VECTORS * STRIDE, 1, 2), *out = random_floats(test, VECTORS * STRIDE, 1, 3);
    for (int i = 0; i < VECTORS * STRIDE; i++)
        x[i] *= (i % STRIDE == 5 ? 72000.0F : 1) * powf(10, (float)(i / STRIDE % 5 * 9 - 25));
    device_product work = {
        {&stack, device_new_key(test->context), false}, 0, ROWS, EXPERTS, counts, x, STRIDE, out, .out_stride = STRIDE};
    for (int variant = 0; variant < 5; variant++) {
        work.accumulate = work.backwards = variant % 2;
        work.weight.approximate = variant == 2 || variant == 3;
        if (variant == 4) /* as of a head: some of the rows, and an odd number */
            work = (device_product){work.weight, 96, 131, 1, counts + 2, x, STRIDE, out, .out_stride = STRIDE};
        for (int i = 0; i < VECTORS * STRIDE; i++)
            out[i] = 1;
        assert_ok(test, device_multiply(test->context, &work));
        check_product(&work, work.weight.approximate ? 5e-3 : 5e-6);
    }
    x[STRIDE] = INFINITY;
    assert_ok(test, device_multiply(test->context, &work));
    assert_true(isfinite(out[0]) && isnan(out[STRIDE]) && isfinite(out[2 * STRIDE]));
    assert_true(reported(device_report(test), "peak_bytes") <= SMALL_DEVICE);
}

static void sums_cross_once_or_make_way_without_changing(void **state) {
    enum { SIZE = 160, TOKENS = 70, SUMS = 3, FLOATS = SIZE * SIZE };
    fixture *test = *state;
    use_vulkan(test, SMALL_DEVICE);
    const float *x = random_floats(test, TOKENS * SIZE, 1e5F, 4);
    float *grams[2];
    double moved[2];
    for (int crowded = 0; crowded < 2; crowded++) {
        grams[crowded] = random_floats(test, SUMS * FLOATS, 1e10F, 5);
        test->context->device->budget = crowded ? 180000 : SMALL_DEVICE;
        for (int i = 0; i < 2 * SUMS; i++)
            assert_ok(test, device_add_gram(test->context, x, TOKENS, SIZE, grams[crowded] + i % SUMS * FLOATS));
        assert_ok(test, device_collect_sums(test->context));
        moved[crowded] = reported(device_report(test), "moved_bytes.sums");
    }
    assert_near(moved[0], 2 * SUMS * 32 * (32 + 64 + 96 + 128 + 160) * sizeof(float), 0);
    assert_true(moved[1] >= 2 * moved[0]);
    assert_memory_equal(grams[0], grams[1], SUMS * FLOATS * sizeof(float));
    const float *before = random_floats(test, FLOATS, 1e10F, 5);
    for (int i = 0; i < SIZE; i++) {
        for (int j = 0; j <= i; j++) {
            double sum = before[i * SIZE + j];
            for (int t = 0; t < TOKENS; t++)
                sum += 2.0 * x[t * SIZE + i] * x[t * SIZE + j];
            assert_near(grams[0][i * SIZE + j], sum, 3e8);
        }
    }
}

enum { WIDTH = 64, ROW_COUNT = 3, LENGTH = 24, STATES = ROW_COUNT * LENGTH * WIDTH };

/* The hidden states of some rows, and the gradients that reach their embeddings. */
typedef struct {
    float hidden[STATES], gradients[STATES];
    const json_t *report;
} passage;

static bool seed_with_hidden(void *user, size_t row, int lane, const float *hidden, float *gradient) {
    (void)user, (void)row, (void)lane;
    for (int i = 0; i < LENGTH * WIDTH; i++)
        gradient[i] = 1e-9F * hidden[(i + 1) % (LENGTH * WIDTH)];
    return true;
}

static bool keep_gradients(void *user, const tap *seen) {
    if (seen->site->index == 0)
        memcpy(((passage *)user)->gradients + seen->row * LENGTH * WIDTH, seen->gradients[0],
               LENGTH * WIDTH * sizeof(float));
    return true;
}

static const passage *pass_through(fixture *test, const model_file *model) {
    passage *out = POOL_ARRAY(&test->memory, passage, 1);
    int32_t tokens[ROW_COUNT][LENGTH];
    token_row rows[ROW_COUNT];
    float *hidden[ROW_COUNT];
    uint64_t seed = 7;
    for (int row = 0; row < ROW_COUNT; row++) {
        for (int i = 0; i < LENGTH; i++)
            tokens[row][i] = (int32_t)random_below(&seed, TINY_VOCABULARY);
        rows[row] = (token_row){tokens[row], LENGTH};
        hidden[row] = out->hidden + row * LENGTH * WIDTH;
    }
    replay *run = replay_open(test->context, model, &(replay_settings){.activations = ACTIVATIONS_FLOAT});
    assert_ok(test, run);
    device_report(test);
    observer watch = {.observe = keep_gradients, .user = out};
    assert_ok(test, replay_run(run, &(replay_job){rows, ROW_COUNT, hidden, &watch, .seed = seed_with_hidden}));
    out->report = device_report(test);
    replay_close(run);
    return out;
}

static double relative_error(const float *values, const float *expected) {
    double error = 0, size = 0;
    for (int i = 0; i < STATES; i++) {
        error += pow((double)values[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return sqrt(error / size);
}

static void open_tiny(fixture *test, tiny_model_options options, model_file *model) {
    options.width = WIDTH;
    tiny_model_write(test, "tiny.gguf", options);
    assert_ok(test, model_open(test->context, "tiny.gguf", MODEL_WITH_DATA, model));
}

static void every_architecture_matches_the_cpu_both_ways(void **state) {
    static const int types[] = {GGML_TYPE_F32, GGML_TYPE_BF16, GGML_TYPE_Q8_0};
    fixture *test = *state, on_cpu = *test;
    use_vulkan(test, 0);
    on_cpu.memory = (pool){.context = on_cpu.context = snug_context_new()};
    assert_ok(&on_cpu, snug_configure(on_cpu.context, &(snug_settings){.device = "cpu"}));
    for (int i = 0; TINY_ARCHITECTURES[i]; i++) {
        model_file model;
        open_tiny(test, (tiny_model_options){TINY_ARCHITECTURES[i], .type = types[i % 3]}, &model);
        const passage *expected = pass_through(&on_cpu, &model), *got = pass_through(test, &model);
        double forwards = relative_error(got->hidden, expected->hidden),
               backwards = relative_error(got->gradients, expected->gradients);
        print_message("%s: %.1e %.1e\n", TINY_ARCHITECTURES[i], forwards, backwards);
        /* ggml's GELU goes through a table of f16. */
        assert_true(fmax(forwards, backwards) < (strcmp(TINY_ARCHITECTURES[i], "gemma3") ? 2e-5 : 1e-3));
        assert_true(forwards > 0 && reported(got->report, "trips") >= 8 * ROW_COUNT);
        model_close(&model);
    }
    pool_free(&on_cpu.memory);
    snug_context_free(on_cpu.context);
}

static void weights_go_up_once_and_room_changes_no_bit(void **state) {
    fixture *test = *state;
    use_vulkan(test, SMALL_DEVICE);
    model_file model;
    open_tiny(test, (tiny_model_options){"qwen3moe", .layers = 3}, &model);
    double weights = 0;
    for (const model_tensor *tensor = model.tensors; tensor < model.tensors + model.tensor_count; tensor++)
        if (model_tensor_role(tensor->name).layer >= 0 && tensor->shape[0] >= 64 && tensor->shape[1] >= 64)
            weights += (double)tensor->bytes;
    const passage *roomy = pass_through(test, &model);
    assert_near(reported(roomy->report, "moved_bytes.weights"), weights, 0);

    /* With room for one block at a time, all but the last go up twice. With less, some go up for each row. */
    uint64_t working = SMALL_DEVICE - device_room(test->context);
    for (int variant = 0; variant < 2; variant++) {
        uint64_t budget = variant ? (uint64_t)weights / 6 : working + (uint64_t)weights / 2;
        test->context->threads = variant ? 3 : 1;
        test->context->device->budget = budget;
        const passage *tight = pass_through(test, &model);
        assert_memory_equal(tight, roomy, offsetof(passage, report));
        double times = reported(tight->report, "moved_bytes.weights") / weights;
        assert_true(variant ? times > 2 : fabs(times - 5.0 / 3) < 1e-9);
        assert_true(variant || reported(tight->report, "peak_bytes") <= (double)budget);
    }
    model_close(&model);
}

int main(void) {
    show_vulkan();
    const struct CMUnitTest tests[] = {
        TEST(products_are_as_good_as_f32_at_any_size),
        TEST(sums_cross_once_or_make_way_without_changing),
        TEST(every_architecture_matches_the_cpu_both_ways),
        TEST(weights_go_up_once_and_room_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
