/* One thread's CPU time to round a matrix under a full H, with a full G and with a diagonal one (which is polished),
 * beside ggml_quantize_chunk with an importance matrix.
 *
 * Usage: rounding [ROWS [COLUMNS [IK_LIBGGML [MODEL TENSOR]]]]. With ik_llama.cpp's libggml.so, its types are compared.
 * With a model, the weights are the first of that tensor, and not random. */
#include "rounding/rounding.h"
#include "base/pool.h"
#include "base/random.h"
#include "format/model_file.h"
#include "kernel/dense.h"
#include "types/tensor_type.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { REPEATS = 3, CURVATURE_SAMPLES = 256, GGML_ROWS = 64 };

/* ik_llama.cpp's takes one argument more than ggml's, which may be NULL. */
typedef size_t ik_quantizer(int type, const float *weights, void *bytes, int64_t start, int64_t rows, int64_t columns,
                            const float *importance, const void *settings);

typedef struct {
    int64_t rows, columns;
    ik_quantizer *ik; /* NULL compares the standard types */
    float *weights, *importance, *decoded_row;
    void *bytes;
} trial;

static double cpu_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static float *normal_values(pool *memory, int64_t count, float size) {
    uint64_t seed = count;
    float *values = POOL_ARRAY(memory, float, count);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = size * (float)random_normal(&seed);
    return values;
}

static feedback *random_feedback(pool *memory, int64_t size, feedback_direction direction) {
    float *samples = normal_values(memory, CURVATURE_SAMPLES * size, 1),
          *gram = POOL_ARRAY(memory, float, (size * size));
    if (memory->failed || !dense_add_gram(memory->context, samples, CURVATURE_SAMPLES, size, gram))
        return NULL;
    double start = cpu_seconds();
    feedback *factor = feedback_new(memory->context, (curvature_side){size, .matrix = gram}, direction);
    printf("factoring the %s' curvature: %.0f ms\n", direction == OVER_ROWS ? "rows" : "columns",
           1e3 * (cpu_seconds() - start));
    return factor;
}

/* Over the first rows, with the importances as H. */
static double weighted_error(const trial *run, const tensor_type *type) {
    double sum = 0;
    for (int64_t row = 0; row < MIN(run->rows, GGML_ROWS); row++) {
        tensor_type_decode_row(type, run->bytes, row, run->decoded_row, run->columns);
        for (int64_t j = 0; j < run->columns; j++)
            sum += run->importance[j] * pow(run->decoded_row[j] - run->weights[row * run->columns + j], 2);
    }
    return sum;
}

/* snug's error over that of the bytes that ggml left, when both know only the importances. */
static double error_ratio(snug_context *context, const trial *run, const tensor_type *type) {
    double theirs = weighted_error(run, type);
    int64_t few = MIN(run->rows, GGML_ROWS);
    feedback *columns =
        feedback_new(context, (curvature_side){run->columns, .diagonal = run->importance}, OVER_COLUMNS);
    feedback *rows = feedback_new(context, (curvature_side){.size = few}, OVER_ROWS);
    rounding_problem problem = {run->weights, few, run->columns, columns, .over_rows = rows};
    bool ok = columns && rows && round_matrix(context, &problem, type->id, run->bytes);
    feedback_free(columns);
    feedback_free(rows);
    return ok ? weighted_error(run, type) / theirs : NAN;
}

/* ggml's time for a row does not depend on their number, so it gets only a few. The least of the repeats leaves out the
 * time that either takes to index a code book. */
static bool time_type(snug_context *context, const trial *run, const rounding_problem *problems,
                      const tensor_type *type) {
    double ours[2] = {INFINITY, INFINITY}, theirs = INFINITY;
    int64_t few = MIN(run->rows, GGML_ROWS);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (int k = 0; k < 2; k++) {
            double start = cpu_seconds();
            if (!round_matrix(context, &problems[k], type->id, run->bytes))
                return false;
            ours[k] = fmin(ours[k], (cpu_seconds() - start) / (double)(run->rows * run->columns));
        }
        double start = cpu_seconds();
        if (run->ik)
            run->ik(type->id, run->weights, run->bytes, 0, few, run->columns, run->importance, NULL);
        else
            ggml_quantize_chunk(type->id, run->weights, run->bytes, 0, few, run->columns, run->importance);
        theirs = fmin(theirs, (cpu_seconds() - start) / (double)(few * run->columns));
    }
    printf("| %s | %.0f | %.0f | %.0f | %.2f | %.2f |\n", type->name, ours[0] * 1e9, ours[1] * 1e9, theirs * 1e9,
           fmax(ours[0], ours[1]) / theirs, error_ratio(context, run, type));
    return true;
}

static bool time_types(pool *memory, const trial *run) {
    feedback *over_columns = random_feedback(memory, run->columns, OVER_COLUMNS);
    feedback *over_rows = random_feedback(memory, run->rows, OVER_ROWS);
    feedback *lone_rows = feedback_new(memory->context, (curvature_side){.size = run->rows}, OVER_ROWS);
    bool ok = over_columns && over_rows && lone_rows;
    puts("| type | full G, ns a weight | diagonal G | ggml | time ratio | error ratio |\n|---|---|---|---|---|---|");
    size_t count = 0;
    const int *types = rounding_types_with_ik(&count);
    rounding_problem problems[] = {{run->weights, run->rows, run->columns, over_columns, .over_rows = over_rows},
                                   {run->weights, run->rows, run->columns, over_columns, .over_rows = lone_rows}};
    for (size_t i = 0; ok && i < count; i++) {
        tensor_type type = tensor_type_of(types[i]);
        if (type.standard == !run->ik && tensor_type_fits(&type, (int64_t[]){run->columns, run->rows}))
            ok = time_type(memory->context, run, problems, &type);
    }
    feedback_free(over_columns);
    feedback_free(over_rows);
    feedback_free(lone_rows);
    return ok;
}

/* Its symbols have the linked ggml's names, so it must look up its own first. */
static bool load_ik(snug_context *context, const char *path, trial *run) {
    void *library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
    void *(*start)(struct ggml_init_params) = library ? dlsym(library, "ggml_init") : NULL;
    if (!start || !(run->ik = dlsym(library, "ggml_quantize_chunk")))
        return fail(context, "%s", dlerror());
    return start((struct ggml_init_params){.no_alloc = true});
}

static bool load_weights(snug_context *context, const char *path, const char *name, const trial *run) {
    model_file model;
    bool ok = model_open(context, path, MODEL_WITH_DATA, &model);
    const model_tensor *tensor = ok ? model_find_tensor(&model, name) : NULL;
    if (tensor && tensor->shape[0] == run->columns && tensor->shape[1] >= run->rows)
        ok = model_read_rows(context, tensor, 0, run->rows, run->weights);
    else if (ok)
        ok = fail(context, "%s has no tensor %s with these columns and enough rows", path, name);
    model_close(&model);
    return ok;
}

static bool prepare(pool *memory, int count, char **arguments, trial *run) {
    run->rows = count > 1 ? strtol(arguments[1], NULL, 10) : 1024;
    run->columns = count > 2 ? strtol(arguments[2], NULL, 10) : 1024;
    run->weights = normal_values(memory, run->rows * run->columns, 0.05F);
    run->importance = normal_values(memory, run->columns, 1);
    run->decoded_row = POOL_ARRAY(memory, float, run->columns);
    run->bytes = POOL_ARRAY(memory, float, run->rows * run->columns);
    for (int64_t j = 0; !memory->failed && j < run->columns; j++)
        run->importance[j] = expf(run->importance[j]);
    return !memory->failed && (count <= 3 || load_ik(memory->context, arguments[3], run)) &&
           (count <= 5 || load_weights(memory->context, arguments[4], arguments[5], run));
}

int main(int count, char **arguments) {
    snug_context *context = snug_context_new();
    if (!context)
        return 2;
    pool memory = {.context = context};
    trial run = {0};
    bool ok = snug_configure(context, &(snug_settings){.threads = 1}) && prepare(&memory, count, arguments, &run) &&
              time_types(&memory, &run);
    if (!ok)
        fprintf(stderr, "%s\n", snug_error(context));
    pool_free(&memory);
    snug_context_free(context);
    return ok ? 0 : 2;
}
