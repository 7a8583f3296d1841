/* A GPU's peak rate of half-precision products through ggml, as JSON. Usage: device_peak [NAME] */
#include "base/random.h"
#include "base/result.h"
#include "engine/serving.h"
#include "os/host.h"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SHORTEST_SIDE = 128, LONGEST_SIDE = 8192, PRODUCTS = 4, ROUNDS = 3 };
static const double ENOUGH_SECONDS = 0.1;

/* Random, since a card multiplies zeros faster. */
static bool fill(pool *memory, struct ggml_tensor *matrix, uint64_t seed) {
    ggml_fp16_t *values = POOL_ARRAY(memory, ggml_fp16_t, ggml_nelements(matrix));
    for (int64_t i = 0; values && i < ggml_nelements(matrix); i++)
        values[i] = ggml_fp32_to_fp16((float)random_uniform(&seed) - 0.5F);
    if (values)
        ggml_backend_tensor_set(matrix, values, 0, ggml_nbytes(matrix));
    return values;
}

/* The least that PRODUCTS products of two squares took. Infinite if the device has no room for them, or fails. */
static double seconds_for(snug_context *context, ggml_backend_t backend, int64_t side) {
    pool memory = {.context = context};
    size_t bytes = ggml_tensor_overhead() * (PRODUCTS + 2) + ggml_graph_overhead();
    struct ggml_context *tensors = ggml_init((struct ggml_init_params){bytes, NULL, true});
    struct ggml_tensor *a = ggml_new_tensor_2d(tensors, GGML_TYPE_F16, side, side), *b = ggml_dup_tensor(tensors, a);
    struct ggml_cgraph *graph = ggml_new_graph(tensors);
    for (int i = 0; i < PRODUCTS; i++)
        ggml_build_forward_expand(graph, ggml_mul_mat(tensors, a, b));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(tensors, backend);
    bool ok = buffer && fill(&memory, a, 1) && fill(&memory, b, 2);
    double least = INFINITY;
    for (int round = 0; ok && round < ROUNDS; round++) {
        double started = host_seconds();
        ok = ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS;
        least = fmin(least, host_seconds() - started);
    }
    ggml_backend_buffer_free(buffer);
    ggml_free(tensors);
    pool_free(&memory);
    return ok ? least : INFINITY;
}

static double peak_rate(const engine_gpu *gpu) {
    snug_context *context = snug_context_new();
    ggml_backend_t backend = context ? ggml_backend_dev_init(gpu->handle, NULL) : NULL;
    double best = 0, seconds = 0;
    for (int64_t side = SHORTEST_SIDE; backend && side <= LONGEST_SIDE && seconds < ENOUGH_SECONDS; side *= 2) {
        seconds = seconds_for(context, backend, side);
        best = fmax(best, 2 * PRODUCTS * pow((double)side, 3) / seconds);
    }
    ggml_backend_free(backend);
    snug_context_free(context);
    return best;
}

int main(int count, char **arguments) {
    engine_gpu gpus[MAX_GPUS];
    const engine_gpu *gpu = gpus, *end = gpus + engine_find_gpus(gpus, count > 1);
    while (count > 1 && gpu < end && strcmp(gpu->name, arguments[1]) != 0)
        gpu++;
    double peak = gpu < end ? peak_rate(gpu) : 0;
    if (!(peak > 0)) {
        fputs(gpu < end ? "the GPU cannot multiply in half precision\n" : "llama.cpp finds no such GPU\n", stderr);
        return 2;
    }
    json_t *found = json_pack("{s:s, s:o, s:I, s:f}", "name", gpu->name, "description", result_text(gpu->description),
                              "memory_bytes", (json_int_t)gpu->total_bytes, "peak_per_second", peak);
    int status = json_dumpf(found, stdout, 0);
    json_decref(found);
    return status ? 2 : 0;
}
