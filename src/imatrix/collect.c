#include "imatrix/collect.h"

#include "format/model_layout.h"
#include "kernel/rows.h"
#include "os/host.h"
#include "replay/replay.h"

#include <math.h>
#include <string.h>

/* Floats add this many squares quickly and well; doubles take it from there. */
enum { VECTORS_IN_FLOAT = 128 };

/* Code and buffers of libllama, BLAS and oneDNN, which become resident as they are used. */
enum { LIBRARY_BYTES = 80 << 20, THREAD_BYTES = 8 << 20 };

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
    atomic_size_t bad_row;
} collector;

bool imatrix_records(const tap_site *site, const model_tensor *weight) {
    return site->use == USE_PRODUCT && model_tensor_role(weight->name).layer >= 0;
}

static bool is_recorded(const collector *state, const tap_site *site, const model_tensor *weight) {
    return site->use == USE_HEAD ? state->with_head : imatrix_records(site, weight);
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
    collector *state = user;
    const site_sums *at = &state->sites[seen->site->index];
    if (!at->sums)
        return true;
    int64_t columns = seen->site->weights[0]->shape[0];
    double *sums = at->sums + seen->matrix * columns;
    for (int64_t first = 0; first < seen->count; first += VECTORS_IN_FLOAT) {
        memset(at->recent, 0, columns * sizeof *at->recent);
        for (int64_t i = first; i < MIN(seen->count, first + VECTORS_IN_FLOAT); i++)
            state->kernels->add_product(at->recent, seen->inputs + i * columns, seen->inputs + i * columns, 1, columns);
        bool is_finite = true;
        for (int64_t column = 0; column < columns; column++) {
            sums[column] += at->recent[column];
            is_finite &= isfinite(at->recent[column]) != 0;
        }
        if (!is_finite) {
            atomic_store(&state->bad_row, seen->row);
            return fail_as(at->memory.context, ERROR_NOT_FINITE, "the inputs of %s overflow when squared, at row %zu",
                           seen->site->weights[0]->name, seen->row);
        }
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

/* Matrices that the file stores as one get their average, since llama-quantize refuses an entry for each. */
bool imatrix_add_sums(imatrix *matrix, const model_tensor *weight, int64_t matrices, const double *counts,
                      const double *squares) {
    imatrix_entry *entry = entry_for(matrix, weight, model_tensor_as_stored(weight).shape[2]);
    for (int64_t index = 0; entry && index < matrices; index++) {
        int64_t stored = index % entry->matrices;
        float *means = entry->means + stored * entry->columns;
        const double *sums = squares + index * entry->columns;
        double share = (double)entry->matrices / (double)matrices;
        double before = entry->counts[stored], tokens = entry->counts[stored] += share * counts[index];
        for (int64_t i = 0; i < entry->columns; i++)
            means[i] = tokens > 0 ? (float)((means[i] * before + share * sums[i]) / tokens) : 1;
    }
    return entry;
}

static bool end_site(void *user, const tap_site *site) {
    collector *state = user;
    site_sums *at = &state->sites[site->index];
    bool ok = true;
    for (int i = 0; ok && i < site->weight_count; i++)
        ok = !is_recorded(state, site, site->weights[i]) ||
             imatrix_add_sums(state->matrix, site->weights[i], site->matrices, at->counts, at->sums);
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
static uint64_t other_memory(const snug_context *context, const model_file *model) {
    uint64_t tables = 0, largest = 0;
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        if (strstr(tensor->name, "token_embd"))
            tables += tensor->bytes;
        else if (model_tensor_role(tensor->name).layer >= 0)
            largest = MAX(largest, tensor->bytes);
    }
    return host_resident_memory() + LIBRARY_BYTES + (uint64_t)context->threads * THREAD_BYTES +
           imatrix_collected_bytes(model) + tables + largest;
}

static replay *open_within_memory(snug_context *context, const model_file *model, const replay_job *job) {
    uint64_t least = 0;
    if (!replay_least_memory(context, model, job, &least))
        return NULL;
    uint64_t other = other_memory(context, model);
    if (other + least <= context->memory)
        return replay_open(context, model, &(replay_settings){ACTIVATIONS_FLOAT, .memory = context->memory - other});
    host_refuse_cap(context, "an importance matrix of this model", other + least);
    return NULL;
}

/* All rows pass a block before any enters the next. So the rows before a bad one run again without it. */
static bool run_good_rows(replay *run, replay_job job, collector *state, imatrix_setback *setback) {
    imatrix *matrix = state->matrix;
    snug_context *context = matrix->memory.context;
    for (;;) {
        atomic_store(&state->bad_row, 0);
        bool ok = replay_run(run, &job);
        for (int i = 0; i < replay_site_count(run); i++)
            pool_free(&state->sites[i].memory);
        if (ok || context_error_kind(context) != ERROR_NOT_FINITE || atomic_load(&state->bad_row) == 0)
            return ok;
        job.count = atomic_load(&state->bad_row);
        *setback = (imatrix_setback){job.count, pool_format(&matrix->memory, "%s", snug_error(context))};
        if (!setback->cause)
            return false;
        context_forget_error(context);
        context_note(context, "Row %zu is not finite. Collecting the rows before it.", job.count);
        for (imatrix_entry *entry = matrix->entries; entry < matrix->entries + matrix->count; entry++)
            memset(entry->counts, 0, entry->matrices * sizeof *entry->counts);
    }
}

bool imatrix_collect(const model_file *model, const token_row *rows, size_t count, bool with_head, imatrix *matrix,
                     imatrix_setback *setback) {
    snug_context *context = matrix->memory.context;
    collector state = {matrix, KERNELS(row_kernels, context->cpu), .with_head = with_head};
    observer watch = {site_bytes, begin_site, observe, end_site, .user = &state};
    replay_job job = {.rows = rows, .count = count, .watch = &watch, .phase = "importance", .bad_row = &state.bad_row};
    *setback = (imatrix_setback){0};
    replay *run = open_within_memory(context, model, &job);
    state.sites = run ? POOL_ARRAY(&matrix->memory, site_sums, replay_site_count(run)) : NULL;
    bool ok = state.sites && run_good_rows(run, job, &state, setback);
    replay_close(run);
    return ok && imatrix_index(matrix);
}
