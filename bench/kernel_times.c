/* Picoseconds that one thread of the linked ggml takes over a weight of each type: the source of src/pace/kernels.c.
 * Each figure is the least of several trials, in CPU time. Build against a native llama.cpp, since conda-forge's has no
 * AVX2 kernels. */
#include "base/random.h"

#include <ggml-alloc.h>
#include <ggml-cpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { COLUMNS = 2048, DISTINCT_ROWS = 8, TRIALS = 150 };
enum { SINGLE, BATCH, FROM_MEMORY, CALL, CASES };

/* One token with the weights in the cache; a batch; one token with the weights in memory, to where the other types'
 * turns have driven them; and next to no weights, for the time of a call itself. */
static const struct {
    int rows, tokens, repeats;
} SHAPES[CASES] = {{256, 1, 8}, {1024, 32, 1}, {4096, 1, 1}, {DISTINCT_ROWS, 1, 8}};

typedef struct {
    struct ggml_cgraph *graphs[CASES];
    double least[CASES], spent[CASES];
} kernel;

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static float *normal_values(int64_t count) {
    float *values = malloc(count * sizeof *values);
    uint64_t random = 1;
    for (int64_t i = 0; values && i < count; i++)
        values[i] = (float)random_normal(&random);
    return values;
}

static void fill_weights(struct ggml_tensor *weights, const float *values) {
    char *bytes = malloc(ggml_nbytes(weights));
    if (!bytes)
        abort();
    /* ggml takes many seconds to start some encoders of 256-weight blocks, and any bytes are such a block. */
    size_t piece = DISTINCT_ROWS * weights->nb[1];
    uint64_t random = 1;
    for (size_t i = 0; i < piece; i++)
        bytes[i] = (char)random_below(&random, 256);
    if (ggml_blck_size(weights->type) < 256)
        ggml_quantize_chunk(weights->type, values, bytes, 0, DISTINCT_ROWS, COLUMNS, NULL);
    for (size_t at = piece; at < ggml_nbytes(weights); at += piece)
        memcpy(bytes + at, bytes, piece);
    ggml_backend_tensor_set(weights, bytes, 0, ggml_nbytes(weights));
    free(bytes);
}

/* NULL if weights in such a buffer cannot be multiplied. */
static struct ggml_cgraph *make_product(ggml_backend_t cpu, ggml_backend_buffer_type_t layout, int type, int shape,
                                        const float *values) {
    struct ggml_context *context = ggml_init((struct ggml_init_params){1 << 18, NULL, true});
    struct ggml_tensor *weights = ggml_new_tensor_2d(context, type, COLUMNS, SHAPES[shape].rows);
    ggml_backend_alloc_ctx_tensors_from_buft(context, layout);
    struct ggml_tensor *input = ggml_new_tensor_2d(context, GGML_TYPE_F32, COLUMNS, SHAPES[shape].tokens);
    struct ggml_tensor *product = ggml_mul_mat(context, weights, input);
    if (!ggml_backend_supports_op(cpu, product))
        return NULL;
    ggml_backend_alloc_ctx_tensors(context, cpu);
    fill_weights(weights, values);
    ggml_backend_tensor_set(input, values, 0, ggml_nbytes(input));
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, product);
    return graph;
}

/* A slow case sits out some trials, so that each takes about a millisecond on average. */
static void try_once(ggml_backend_t cpu, kernel *self, int shape, int trial) {
    if (!self->graphs[shape] || self->spent[shape] > 1e-3 * trial)
        return;
    double started = thread_seconds();
    for (int i = 0; i < SHAPES[shape].repeats; i++)
        ggml_backend_graph_compute(cpu, self->graphs[shape]);
    double seconds = thread_seconds() - started, took = seconds / SHAPES[shape].repeats;
    self->spent[shape] += seconds;
    self->least[shape] = self->least[shape] > 0 ? fmin(self->least[shape], took) : took;
}

static double picoseconds(const kernel *self, int shape) {
    double weights = (double)COLUMNS * (SHAPES[shape].rows - DISTINCT_ROWS) * SHAPES[shape].tokens;
    return 1e12 * (self->least[shape] - self->least[CALL]) / weights;
}

static bool is_weight_type(int type) {
    return ggml_blck_size(type) && (ggml_get_type_traits(type)->to_float || type == GGML_TYPE_F32);
}

int main(void) {
    static kernel kernels[GGML_TYPE_COUNT][2];
    ggml_backend_load_all();
    ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    ggml_backend_dev_t device = ggml_backend_get_device(cpu);
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(device);
    ggml_backend_set_n_threads_t set_threads = NULL;
    ggml_backend_dev_get_extra_bufts_t extra_layouts = NULL;
    *(void **)&set_threads = ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads");
    *(void **)&extra_layouts = ggml_backend_reg_get_proc_address(registry, "ggml_backend_dev_get_extra_bufts");
    set_threads(cpu, 1);
    ggml_backend_buffer_type_t layouts[2] = {ggml_backend_dev_buffer_type(device), extra_layouts(device)[0]};
    float *values = normal_values((int64_t)COLUMNS * SHAPES[BATCH].tokens);
    for (int type = 0; values && type < GGML_TYPE_COUNT; type++)
        for (int layout = 0; is_weight_type(type) && layout < 2 && layouts[layout]; layout++)
            for (int shape = 0; shape < CASES; shape++)
                kernels[type][layout].graphs[shape] = make_product(cpu, layouts[layout], type, shape, values);
    for (int turn = 0; turn < TRIALS * CASES; turn++)
        for (int type = 0; type < GGML_TYPE_COUNT; type++)
            for (int layout = 0; layout < 2; layout++)
                try_once(cpu, &kernels[type][layout], turn % CASES, turn / CASES);
    printf("%-8s %-8s %6s %8s %8s %12s\n", "type", "layout", "bits", "single", "batch", "from memory");
    for (int type = 0; type < GGML_TYPE_COUNT; type++)
        for (int layout = 0; layout < 2; layout++) {
            const kernel *timed = &kernels[type][layout];
            if (timed->graphs[SINGLE])
                printf("%-8s %-8s %6.2f %8.1f %8.1f %12.1f\n", ggml_type_name(type), layout ? "repacked" : "stored",
                       8.0 * (double)ggml_row_size(type, COLUMNS) / COLUMNS, picoseconds(timed, SINGLE),
                       picoseconds(timed, BATCH), picoseconds(timed, FROM_MEMORY));
        }
    free(values);
    return 0;
}
