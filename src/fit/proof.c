/* Scoring what `fit` wrote against the original, on the held-out rows. */
#include "base/team.h"
#include "fit/job.h"
#include "format/model_layout.h"
#include "measure/memory_plan.h"
#include "measure/summary.h"
#include "measure/walk_split.h"
#include "os/host.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

uint64_t fit_hidden_state_bytes(const fit_job *job) {
    return job->held_out.tokens * model_width(&job->model) * sizeof(float);
}

/* The original stands in for a file that may not be written yet. */
bool fit_arithmetic(fit_job *job, model_arithmetic *how) {
    const model_file *model = &job->model;
    memory_needs needs = {
        &(score_request){.rows = &job->held_out},        &model, 1, &job->reference, job->reference ? 1 : 0, 1,
        job->reference ? 0 : fit_hidden_state_bytes(job)};
    /* For what the ops borrow, and what the heap keeps. */
    needs.other_bytes += job->context->memory / 20;
    *how = (model_arithmetic){.activations = job->activations, .routes = job->routes.layers ? &job->routes : NULL};
    host_trim_memory();
    return memory_plan(job->context, &needs, how);
}

static bool remember_rows(fit_job *job, const score_request *own) {
    const panel *rows = &job->held_out;
    model_arithmetic how;
    if (!route_log_start(&job->memory, &job->model, rows->rows, rows->count, &job->reference_routes) ||
        !route_log_start(&job->memory, &job->model, rows->rows, rows->count, &job->routes) ||
        !fit_arithmetic(job, &how))
        return false;
    how.routes = how.routes ? &job->reference_routes : NULL;
    return (job->reference =
                side_remember_some(job->context, &job->model, rows, own->selection, request_row_count(own), &how));
}

/* A process alone remembers all rows at once. A rank remembers its own, and is given others only to confirm a search.
 */
static bool remember_reference(fit_job *job, const score_request *own) {
    score_request wanted = team_size(job->context) > 1 ? *own : (score_request){.rows = &job->held_out};
    digest name;
    if (!hash_bytes(job->context, wanted.selection, wanted.selected * sizeof *wanted.selection, &name))
        return false;
    if (job->reference && strcmp(name.hex, job->remembered.hex) == 0)
        return true;
    side_close(job->reference);
    job->reference = NULL;
    job->remembered = name;
    return remember_rows(job, &wanted);
}

/* Each rank's share counts by its tokens. */
static bool measure_routing(fit_job *job, const score_request *own) {
    job->routing_changed = route_log_changed(&job->reference_routes, &job->routes);
    route_log_clear(&job->routes);
    if (team_size(job->context) == 1)
        return true;
    double tokens = 0;
    for (size_t i = 0; !isnan(job->routing_changed) && i < request_row_count(own); i++) {
        token_row row = own->rows->rows[request_row(own, i)];
        tokens += scored_positions(row, own->from) > 0 ? (double)row.length : 0;
    }
    double sums[] = {tokens > 0 ? job->routing_changed * tokens : 0, tokens};
    bool ok = team_sum(job->context, TEAM_DOUBLE, sums, sizeof sums, 0);
    job->routing_changed = sums[1] > 0 ? sums[0] / sums[1] : NAN;
    return ok;
}

static bool gather_peaks(fit_job *job, const side *candidate) {
    uint64_t bytes = job->held_out.count * sizeof *job->peaks;
    if (!job->peaks && !(job->peaks = pool_alloc(&job->memory, bytes, 1)))
        return false;
    memcpy(job->peaks, candidate->peaks, bytes);
    return team_sum(job->context, TEAM_FLOAT, job->peaks, bytes, 0);
}

bool fit_score_own_rows(fit_job *job, pool *memory, const char *path, const score_request *request, scores *out) {
    score_request own;
    model_arithmetic how;
    model_file written = {0};
    side *candidate = NULL;
    bool ok = walk_own_rows(memory, request, &own) && remember_reference(job, &own) && fit_arithmetic(job, &how) &&
              model_open(job->context, path, MODEL_WITH_DATA, &written) &&
              (candidate = side_from_model(job->context, &written, &job->held_out, &how)) &&
              score_sides(memory, request, job->reference, &candidate, 1, out) && gather_peaks(job, candidate);
    side_close(candidate);
    model_close(&written);
    return ok && measure_routing(job, &own);
}

static bool ask_libllama(fit_job *job, output_file *file, const scores *scored, confirmation *out) {
    pool memory = {.context = job->context};
    excerpt part;
    model_arithmetic how;
    model_file written = {0};
    bool ok = excerpt_choose(&memory, scored, job->peaks, &part) && remember_reference(job, &part.request) &&
              fit_arithmetic(job, &how) && model_open(job->context, file->partial_path, MODEL_WITH_DATA, &written) &&
              confirm_scores(scored, &part, job->reference, &written, &how, out);
    model_close(&written);
    pool_free(&memory);
    return ok;
}

static bool start_again(fit_job *job, const char *cause) {
    job->must_start_again = plan_shun_fragile_types(&job->choices);
    if (!job->must_start_again)
        return fail(job->context, "no file was written, since %s", cause);
    context_note(job->context, "Making the file again without Q4_1, Q5_1 and F16, since %s.", cause);
    return true;
}

bool fit_confirm(fit_job *job, output_file *file, const scores *scored, json_t *statistics) {
    confirmation found;
    double started = host_seconds();
    if (!ask_libllama(job, file, scored, &found))
        return false;
    job->confirming_seconds += host_seconds() - started;
    const char *cause = confirmation_explain(&job->memory, &found, job->activations);
    return cause && (found.agrees || start_again(job, cause)) &&
           result_set(job->context, statistics, "confirmed", confirmation_to_json(&found));
}

bool fit_recover_from_overflow(fit_job *job) {
    snug_context *context = job->context;
    if (context_error_kind(context) != ERROR_OVERFLOW || team_size(context) > 1)
        return false;
    const char *cause = pool_format(&job->memory, "on the held-out text %s", context_error_cause(context));
    context_forget_error(context);
    route_log_clear(&job->routes);
    return cause && start_again(job, cause);
}

bool fit_describe_routing(fit_job *job, json_t *statistics) {
    double changed = job->routing_changed;
    job->routing_changed = NAN;
    return isnan(changed) || result_set(job->context, statistics, "routing_changed", json_real(changed));
}

static json_t *recall_statistics(fit_job *job, journal_key key) {
    uint64_t size = journal_size_of(&job->finished, key);
    char *stored = pool_alloc(&job->memory, size, 1);
    return stored && journal_recall(&job->finished, key, stored, size) ? json_loadb(stored, size, 0, NULL) : NULL;
}

static json_t *measure_statistics(fit_job *job, output_file *file, journal_key key) {
    pool memory = {.context = job->context};
    scores scored;
    json_t *statistics = NULL;
    if (fit_score(job, &memory, file, (score_request){&job->held_out, .phase = "scoring held-out text"}, &scored))
        statistics = summary_json(job->context, &scored, &(summary_request){BOOTSTRAP_DEFAULT_SEED, true, true});
    bool is_scored = statistics && fit_describe_routing(job, statistics) && fit_confirm(job, file, &scored, statistics);
    pool_free(&memory);
    if (!is_scored || job->must_start_again)
        return result_finish(statistics, is_scored);
    char *stored = json_dumps(statistics, JSON_COMPACT);
    bool ok = stored ? journal_add(&job->finished, key, stored, strlen(stored)) : fail(job->context, "out of memory");
    free(stored);
    return result_finish(statistics, ok);
}

bool fit_prove(fit_job *job, output_file *file, const digest *hash, json_t *into) {
    journal_key key = journal_key_of("proof %d %.48s %.48s", job->activations, hash->hex, job->held_out.hash.hex);
    json_t *statistics = recall_statistics(job, key);
    statistics = statistics ? statistics : measure_statistics(job, file, key);
    return statistics && fit_describe_proof(job, statistics, into);
}
