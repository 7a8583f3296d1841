#include "imatrix/collect.h"

#include "kernel/rows.h"
#include "os/host.h"
#include "replay/replay.h"

#include <math.h>
#include <string.h>

/* Floats add this many squares quickly and well; doubles take it from there. */
enum { VECTORS_IN_FLOAT = 128 };

/* Code and buffers of libllama, BLAS and oneDNN, which become resident as they are used. */
enum { LIBRARY_BYTES = 80 << 20, THREAD_BYTES = 8 << 20, LEAST_REPLAY_BYTES = 4 << 20 };

typedef struct {
    pool memory;
    double *sums, *counts;
    float *recent;
} site_sums;

typedef struct {
    imatrix *matrix;
    const row_kernels *kernels;
    site_sums *sites;
    bool with_head;
} collector;

static bool is_recorded(const collector *state, const tap_site *site, const model_tensor *weight) {
    return site->use == USE_HEAD ? state->with_head
                                 : site->use == USE_PRODUCT && model_tensor_role(weight->name).layer >= 0;
}

static bool is_wanted(const collector *state, const tap_site *site) {
    for (int i = 0; i < site->weight_count; i++)
        if (is_recorded(state, site, site->weights[i]))
            return true;
    return false;
}

static uint64_t site_bytes(void *user, const tap_site *site) {
    return is_wanted(user, site) ? (site->matrices + 1) * (site->weights[0]->shape[0] + 1) * sizeof(double) : 0;
}

static bool begin_site(void *user, const tap_site *site) {
    collector *state = user;
    site_sums *at = &state->sites[site->index];
    if (!is_wanted(state, site))
        return true;
    int64_t columns = site->weights[0]->shape[0];
    at->memory.context = state->matrix->memory.context;
    at->sums = POOL_ARRAY(&at->memory, double, site->matrices *columns);
    at->counts = POOL_ARRAY(&at->memory, double, site->matrices);
    at->recent = POOL_ARRAY(&at->memory, float, columns);
    return !at->memory.failed;
}

static bool observe(void *user, const tap *seen) {
    const collector *state = user;
    const site_sums *at = &state->sites[seen->site->index];
    if (!at->sums)
        return true;
    int64_t columns = seen->site->weights[0]->shape[0];
    double *sums = at->sums + seen->matrix * columns;
    for (int64_t first = 0; first < seen->count; first += VECTORS_IN_FLOAT) {
        memset(at->recent, 0, columns * sizeof *at->recent);
        for (int64_t i = first; i < MIN(seen->count, first + VECTORS_IN_FLOAT); i++)
            state->kernels->add_product(at->recent, seen->inputs + i * columns, seen->inputs + i * columns, 1, columns);
        for (int64_t column = 0; column < columns; column++)
            sums[column] += at->recent[column];
    }
    at->counts[seen->matrix] += (double)seen->count;
    return true;
}

/* A weight that the graph uses at several sites has one entry for all. */
static imatrix_entry *entry_for(imatrix *matrix, const model_tensor *weight, int64_t matrices) {
    for (size_t i = 0; i < matrix->count; i++)
        if (strcmp(matrix->entries[i].name, weight->name) == 0)
            return matrix->entries[i].matrices == matrices
                       ? &matrix->entries[i]
                       : fail_null(matrix->memory.context,
                                   "the model reads %s in two shapes, which no importance matrix can hold",
                                   weight->name);
    return imatrix_add(matrix, weight->name, weight->shape[0], matrices);
}

static bool record(imatrix *matrix, const model_tensor *weight, int64_t matrices, const site_sums *at) {
    imatrix_entry *entry = entry_for(matrix, weight, matrices);
    for (int64_t index = 0; entry && index < matrices; index++) {
        double before = entry->counts[index], tokens = entry->counts[index] += at->counts[index];
        for (int64_t i = index * entry->columns; i < (index + 1) * entry->columns; i++)
            if (!isfinite(entry->means[i] =
                              tokens > 0 ? (float)((entry->means[i] * before + at->sums[i]) / tokens) : 1))
                return fail(matrix->memory.context, "the inputs of %s overflow when squared; the model is damaged",
                            weight->name);
    }
    return entry;
}

static bool end_site(void *user, const tap_site *site) {
    collector *state = user;
    site_sums *at = &state->sites[site->index];
    bool ok = true;
    for (int i = 0; ok && i < site->weight_count; i++)
        ok = !is_recorded(state, site, site->weights[i]) || record(state->matrix, site->weights[i], site->matrices, at);
    pool_free(&at->memory);
    *at = (site_sums){0};
    return ok;
}

uint64_t imatrix_collected_bytes(const model_file *model) {
    uint64_t bytes = 0;
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        bytes += (tensor->shape[0] + 2) * tensor->shape[2] * tensor->shape[3] * sizeof(float);
    return bytes;
}

/* All that the replay does not count. Of the model's file, tables stay mapped, and other tensors one at a time. */
static uint64_t other_memory(const snug_context *context, const model_file *model, const token_row *rows,
                             size_t count) {
    uint64_t tables = 0, largest = 0, longest = longest_of_rows(rows, count);
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        if (strstr(tensor->name, "token_embd"))
            tables += tensor->bytes;
        else if (model_tensor_role(tensor->name).layer >= 0)
            largest = MAX(largest, tensor->bytes);
    }
    /* libllama holds a second while the graph is captured. */
    uint64_t mask = longest * longest * sizeof(float);
    return host_resident_memory() + LIBRARY_BYTES + (uint64_t)context->threads * THREAD_BYTES +
           imatrix_collected_bytes(model) + tables + largest + mask;
}

static replay *open_within_memory(snug_context *context, const model_file *model, const token_row *rows, size_t count) {
    uint64_t other = other_memory(context, model, rows, count);
    if (other + LEAST_REPLAY_BYTES > context->memory) {
        host_refuse_memory(context, other);
        return NULL;
    }
    return replay_open(context, model, &(replay_settings){ACTIVATIONS_FLOAT, .memory = context->memory - other});
}

bool imatrix_collect(const model_file *model, const token_row *rows, size_t count, bool with_head, imatrix *matrix) {
    snug_context *context = matrix->memory.context;
    replay *run = open_within_memory(context, model, rows, count);
    if (!run)
        return false;
    int site_count = replay_site_count(run);
    collector state = {matrix, KERNELS(row_kernels, context->cpu), POOL_ARRAY(&matrix->memory, site_sums, site_count),
                       with_head};
    observer watch = {site_bytes, begin_site, observe, end_site, &state};
    bool ok = state.sites &&
              replay_run(run, &(replay_job){.rows = rows, .count = count, .watch = &watch, .phase = "importance"});
    for (int i = 0; state.sites && i < site_count; i++)
        pool_free(&state.sites[i].memory);
    replay_close(run);
    return ok && imatrix_index(matrix);
}
