/* Scoring what `fit` wrote against the original, on the held-out rows. */
#include "base/host.h"
#include "measure/memory_plan.h"
#include "measure/summary.h"
#include "quantize/fit_job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static uint64_t hidden_state_bytes(const fit_job *job) {
    const model_tensor *embedding = model_find_tensor(&job->model, "token_embd.weight");
    return embedding ? job->held_out.tokens * embedding->shape[0] * sizeof(float) : 0;
}

/* The original stands in for a file that may not be written yet. */
bool fit_arithmetic(fit_job *job, model_arithmetic *how) {
    const model_file *model = &job->model;
    memory_needs needs = {
        &(score_request){.rows = &job->held_out},    &model, 1, &job->reference, job->reference ? 1 : 0, 1,
        job->reference ? 0 : hidden_state_bytes(job)};
    /* For what the ops borrow, and what the heap keeps. */
    needs.other_bytes += job->context->memory / 20;
    *how = (model_arithmetic){.routes = job->routes.layers ? &job->routes : NULL};
    host_trim_memory();
    return memory_plan(job->context, &needs, how);
}

bool fit_remember_reference(fit_job *job) {
    const panel *rows = &job->held_out;
    if (job->reference)
        return true;
    model_arithmetic how;
    if (!route_log_start(&job->memory, &job->model, rows->rows, rows->count, &job->reference_routes) ||
        !route_log_start(&job->memory, &job->model, rows->rows, rows->count, &job->routes) ||
        !fit_arithmetic(job, &how))
        return false;
    how.routes = how.routes ? &job->reference_routes : NULL;
    return (job->reference = side_remember(job->context, &job->model, rows, &how));
}

bool fit_describe_routing(fit_job *job, json_t *statistics) {
    double changed = route_log_changed(&job->reference_routes, &job->routes);
    route_log_clear(&job->routes);
    return isnan(changed) || result_set(job->context, statistics, "routing_changed", json_real(changed));
}

static json_t *recall_statistics(fit_job *job, journal_key key) {
    uint64_t size = journal_size_of(&job->finished, key);
    char *stored = pool_alloc(&job->memory, size, 1);
    return stored && journal_recall(&job->finished, key, stored, size) ? json_loadb(stored, size, 0, NULL) : NULL;
}

static json_t *measure_statistics(fit_job *job, const output_file *file, journal_key key) {
    model_arithmetic how;
    if (!fit_remember_reference(job) || !fit_arithmetic(job, &how))
        return NULL;
    json_t *statistics =
        summary_of_model(job->context, job->reference, file->partial_path, &how, "scoring held-out text");
    if (!statistics || !fit_describe_routing(job, statistics))
        return result_finish(statistics, false);
    char *stored = json_dumps(statistics, JSON_COMPACT);
    bool ok = stored ? journal_add(&job->finished, key, stored, strlen(stored)) : fail(job->context, "out of memory");
    free(stored);
    return result_finish(statistics, ok);
}

bool fit_prove(fit_job *job, const output_file *file, const digest *hash, json_t *into) {
    journal_key key = journal_key_of("proof %.48s %.48s", hash->hex, job->held_out.hash.hex);
    json_t *statistics = recall_statistics(job, key);
    statistics = statistics ? statistics : measure_statistics(job, file, key);
    return statistics && fit_describe_proof(job, statistics, into);
}
