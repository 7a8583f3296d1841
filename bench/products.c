/* This machine's peak rate of the matrix products that calibration uses, and the operations that calibrating MODEL
 * needs for each token, as JSON. Usage: products MODEL THREADS [CPU] */
#include "base/parallel.h"
#include "base/random.h"
#include "curvature/input.h"
#include "kernel/quick.h"
#include "os/host.h"
#include "panel/panel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_SIDE = 1024, SQUARE = LONGEST_SIDE * LONGEST_SIDE, ROUNDS = 5, PRODUCTS_PER_THREAD = 8 };

typedef struct {
    snug_context *context;
    quick_product product; /* its result has a square for each worker */
} trial;

static bool multiply(void *user, int64_t index, int worker) {
    (void)index;
    const trial *self = user;
    quick_product product = self->product;
    product.c += (int64_t)worker * SQUARE;
    return quick_multiply(self->context, product);
}

/* The best of several shapes and rounds, with operands that are in the cache and need no conversion. */
static double peak_rate(pool *memory) {
    snug_context *context = memory->context;
    float *values = POOL_ARRAY(memory, float, 2 * SQUARE);
    float *results = POOL_ARRAY(memory, float, (int64_t)SQUARE * context->threads);
    if (memory->failed)
        return 0;
    uint64_t seed = 1;
    for (int i = 0; i < 2 * SQUARE; i++)
        values[i] = (float)random_uniform(&seed) - 0.5F;
    const int64_t shapes[][3] = {{512, 1024, 1024}, {512, 576, 576}, {512, 960, 576}, {512, 576, 960}};
    int64_t count = (int64_t)PRODUCTS_PER_THREAD * context->threads;
    double best = 0;
    for (size_t turn = 0; turn < ROUNDS * COUNT_OF(shapes); turn++) {
        const int64_t *shape = shapes[turn % COUNT_OF(shapes)];
        quick_matrix sides[2];
        for (int i = 0; i < 2; i++) {
            if (!quick_start(memory, PRECISION_ROUGH, i ? RIGHT_OPERAND : LEFT_OPERAND,
                             plain(values + i * SQUARE, shape[2]), shape[i], shape[2], &sides[i]))
                return 0;
            quick_refresh(context, &sides[i], (extent){0, shape[i]}, (extent){0, shape[2]});
        }
        trial job = {context, {&sides[0], &sides[1], {0, shape[0]}, shape[1], shape[2], results, shape[1]}};
        double started = host_seconds();
        if (!parallel_for(context, count, multiply, &job))
            return 0;
        best = fmax(best, 2 * (double)(count * shape[0] * shape[1] * shape[2]) / (host_seconds() - started));
    }
    return best;
}

/* Only what no method could avoid: one pass each way, and half of each symmetric or causal product. */
static double site_operations(const tap_site *site, int64_t model_width) {
    site_moments shape = site_moments_shape(site, model_width);
    double columns = (double)input_shape(site, 0, 0).columns, sum = columns * columns;
    for (int i = 0; site->use != USE_LOOKUP && i < site->weight_count; i++) {
        double rows = (double)site->weights[i]->shape[1];
        sum += (site->use == USE_HEAD ? 2 : 4) * rows * columns + (shape.outputs[i].is_full ? rows * rows : 0);
        if (strcmp(model_tensor_role(site->weights[i]->name).kind, "attn_output") == 0)
            sum += 6 * columns * PANEL_DEFAULT_ROW_LENGTH;
    }
    return sum;
}

static double token_operations(pool *memory, const model_file *model) {
    const char *key = pool_format(memory, "%s.expert_used_count", model_string(model, "general.architecture", memory));
    replay *run =
        key ? replay_open(memory->context, model, &(replay_settings){.memory = memory->context->memory}) : NULL;
    double sum = 0;
    for (int i = 0; run && i < replay_site_count(run); i++) {
        const tap_site *site = replay_site(run, i);
        sum += site_operations(site, replay_head(run).weight.shape[0]) *
               (double)(site->matrices > 1 ? model_integer(model, key, 1) : 1);
    }
    replay_close(run);
    return sum;
}

int main(int count, char **arguments) {
    if (count < 3) {
        fputs("usage: products MODEL THREADS [CPU]\n", stderr);
        return 2;
    }
    pool memory = {.context = snug_context_new()};
    if (!memory.context)
        return 2;
    model_file model = {0};
    snug_settings settings = {.threads = strtol(arguments[2], NULL, 10), .cpu = arguments[3]};
    bool ok =
        snug_configure(memory.context, &settings) && model_open(memory.context, arguments[1], MODEL_WITH_DATA, &model);
    double operations = ok ? token_operations(&memory, &model) : 0, peak = operations > 0 ? peak_rate(&memory) : 0;
    if (peak > 0)
        printf("{\"products\": \"%s\", \"peak_per_second\": %.6g, \"per_token\": %.6g}\n",
               rough_products_name(memory.context), peak, operations);
    else
        fprintf(stderr, "%s\n", snug_error(memory.context));
    model_close(&model);
    pool_free(&memory);
    snug_context_free(memory.context);
    return peak > 0 ? 0 : 2;
}
