/* `fit`, from start to finish. Whatever can be refused is refused before the long work. */
#include "base/size.h"
#include "base/team.h"
#include "device/device.h"
#include "fit/job.h"
#include "os/host.h"
#include "source/source.h"

#include <math.h>
#include <string.h>

enum { HELD_OUT_TOKENS = 8192, LEAST_HELD_OUT_TOKENS = 128 };

static bool choose_effort(fit_job *job) {
    static const fit_effort efforts[] = {{"default", CALIBRATION_TOKENS, EFFORT_DEFAULT, false},
                                         {"fast", CALIBRATION_TOKENS / 4, EFFORT_FAST, false},
                                         {"max", 2 * CALIBRATION_TOKENS, EFFORT_MAX, true}};
    const char *name = job->options->effort;
    for (job->effort = efforts; job->effort < efforts + COUNT_OF(efforts); job->effort++)
        if (!name || strcmp(name, job->effort->name) == 0)
            return true;
    return fail(job->context, "--effort is fast, default or max, not '%s'", name);
}

static bool read_held_out(fit_job *job) {
    const snug_fit_options *options = job->options;
    int64_t usual = job->target == TARGET_RULE ? 2 * HELD_OUT_TOKENS : HELD_OUT_TOKENS;
    panel_request request = {options->held_out, BUILT_IN_HELD_OUT, options->calibration.row_length,
                             .max_tokens = options->held_out_tokens ? options->held_out_tokens : usual};
    request.min_tokens = MIN(LEAST_HELD_OUT_TOKENS, request.max_tokens);
    return panel_make(job->context, &job->model, &request, &job->held_out) ||
           fail_within(job->context, "held-out text");
}

static bool read_curvature_inputs(fit_job *job) {
    const snug_fit_options *options = job->options;
    if (options->imatrix)
        return imatrix_open(job->context, options->imatrix, 0, &job->importance) &&
               imatrix_match_model(&job->importance, &job->model);
    return calibration_read(job->context, &job->model, &options->calibration, job->effort->tokens, &job->measuring) &&
           fingerprint_make(&job->memory, &job->measuring.text, &job->print);
}

static bool list_input_paths(fit_job *job) {
    const snug_fit_options *options = job->options;
    const char *named[] = {
        options->like,         options->recipe, options->imatrix, options->rule, options->serving.projector,
        options->serving.draft};
    const panel *texts[] = {&job->measuring.text, &job->held_out};
    const char **paths =
        POOL_ARRAY(&job->memory, const char *,
                   COUNT_OF(named) + job->model.part_count + texts[0]->input_count + texts[1]->input_count);
    if (!paths)
        return false;
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(named); i++)
        paths[count++] = named[i];
    for (size_t i = 0; i < job->model.part_count; i++)
        paths[count++] = job->model.paths[i];
    for (size_t k = 0; k < COUNT_OF(texts); k++)
        for (size_t i = 0; i < texts[k]->input_count; i++)
            paths[count++] = texts[k]->inputs[i].path;
    job->input_paths = (snug_strings){paths, count};
    return true;
}

static bool read_inputs(fit_job *job) {
    const snug_fit_options *options = job->options;
    snug_context *context = job->context;
    if (!options->model)
        return fail(context, "fit needs a model");
    job->short_name = source_short_name(&job->memory, options->model);
    return job->short_name && choose_effort(job) && fit_choose_target(job) &&
           (!options->recipe || recipe_load(context, options->recipe, &job->rules)) &&
           source_open(context, options->model, MODEL_WITH_DATA, &job->model) &&
           ((job->target == TARGET_MACHINE && !team_leads(context)) || fit_read_target(job)) &&
           read_curvature_inputs(job) && (options->dry_run || read_held_out(job)) && list_input_paths(job);
}

/* The first plan, from names alone, refuses most of what the second would, without running the model. */
static bool make_plan(fit_job *job) {
    bool leads = team_leads(job->context);
    if (leads && (!fit_prepare_header(job) || (job->target == TARGET_RULE && !fit_prepare_search(job)) ||
                  !fit_prepare_split(job) || !fit_make_plan(job) || !fit_check_outputs(job)))
        return false;
    job->source = job->options->imatrix ? &job->guessed : &job->measuring.measured;
    return (job->options->imatrix ? curvature_from_imatrix(job->context, &job->model, &job->importance, &job->guessed)
                                  : calibration_start(&job->measuring)) &&
           (!leads || fit_make_plan(job));
}

static work_folder *folder_of(fit_job *job) {
    return job->options->imatrix ? &job->work : &job->measuring.work;
}

/* Every record depends on what names the folder, and on the effort. Whatever else one depends on belongs in its key. */
static bool name_journal(const fit_job *job, digest *purpose) {
    return hash_bytes(job->context, job->effort->name, strlen(job->effort->name), purpose);
}

static bool open_journal(fit_job *job) {
    digest purpose;
    bool ok =
        name_journal(job, &purpose) && work_folder_open_journal(folder_of(job), job->context, &purpose, &job->finished);
    job->source->finished = &job->finished;
    job->source->effort = job->effort->rounding;
    if (ok && json_object_size(job->finished.places) > 1)
        context_note(job->context, "Resuming with %s of finished work.", size_describe(job->finished.file.size).text);
    return ok;
}

static bool open_work(fit_job *job) {
    const snug_fit_options *options = job->options;
    calibration *measuring = &job->measuring;
    if (!options->imatrix)
        return calibration_plan(measuring, job->result) && open_journal(job) &&
               (!job->effort->corrects || options->dry_run ||
                corrector_open(&job->memory, job->source, measuring->rows, measuring->row_count, &job->choices,
                               &job->correcting));
    if (job->effort->corrects)
        context_note(job->context,
                     "Correcting for earlier errors needs calibration, so with --imatrix it is left out.");
    return work_folder_open(&job->memory, options->calibration.work, job->result, NULL, 0, &job->work) &&
           open_journal(job);
}

/* A fit reserves its work until it is done. A dry run reserves nothing, and spares what a fit has reserved. */
static bool claim_work(fit_job *job, bool *spares_journal) {
    digest purpose;
    if (!name_journal(job, &purpose))
        return false;
    *spares_journal = job->options->dry_run && work_folder_is_reserved(folder_of(job), &purpose);
    return job->options->dry_run || work_folder_reserve(folder_of(job), &purpose);
}

static bool price_types(fit_job *job) {
    return plan_price(job->context, &job->choices, job->source) &&
           (job->options->imatrix ||
            plan_probe(job->context, &job->choices, job->source, job->measuring.run, &job->measuring.text));
}

/* In one pass, so that the files share each factor of the curvature too. */
static bool round_for_all_files(fit_job *job) {
    if (job->file_count == 1 || job->options->dry_run)
        return true;
    type_set *types = POOL_ARRAY(&job->memory, type_set, job->model.tensor_count);
    for (size_t i = 0; i < job->file_count; i++) {
        if (!types || !fit_allocate(job, i))
            return false;
        plan_mark_types(&job->choices, types);
    }
    return fit_round(job, types);
}

/* Each new start has fewer types to choose from. */
static bool write_and_prove(fit_job *job, size_t index, output_file *file, digest *hash, json_t *into) {
    bool searches = job->target == TARGET_RULE;
    do {
        job->must_start_again = false;
        bool ok = (searches ? fit_search(job, file) : fit_write_checked(job, fit_target_bytes(job, index), file)) &&
                  hash_file(job->context, file->partial_path, hash, NULL) &&
                  (searches || fit_prove(job, file, hash, into));
        if (!ok && !fit_recover_from_overflow(job))
            return false;
    } while (job->must_start_again);
    return fit_describe_check(job, into);
}

static bool make_file(fit_job *job, size_t index, json_t *into) {
    snug_context *context = job->context;
    const char *path = fit_allocate(job, index) ? fit_output_path(job, index) : NULL;
    if (!path || job->options->dry_run)
        return path && fit_describe_file(job, index, path, into);
    output_file file;
    digest hash;
    bool ok = output_open(context, path, &file) && write_and_prove(job, index, &file, &hash, into) &&
              (file.path = fit_output_path(job, index)) && fit_describe_file(job, index, file.path, into) &&
              fit_keep(job, &file, &hash, into);
    output_close(&file);
    return ok;
}

static bool make_files(fit_job *job) {
    snug_context *context = job->context;
    json_t *others = json_array();
    bool ok = result_set(context, job->result, "other_files", others) && round_for_all_files(job) &&
              make_file(job, 0, job->result);
    for (size_t i = 1; ok && i < job->file_count; i++)
        ok = (json_array_append_new(others, json_object()) == 0 || fail(context, "out of memory")) &&
             make_file(job, i, json_array_get(others, i - 1));
    ok = ok && fit_dismiss_ranks(job);
    if (!ok || job->options->dry_run)
        return ok;
    return result_set(context, job->result, "seconds_of_checks.self_check", json_real(job->checking_seconds)) &&
           result_set(context, job->result, "seconds_of_checks.libllama", json_real(job->confirming_seconds)) &&
           fit_describe_model(job) && fit_commit(job) &&
           (job->target != TARGET_MACHINE ||
            result_set(context, job->result, "ledger", budget_ledger(context, &job->machine, job->written[0].path)));
}

static bool timed(fit_job *job, const char *key, double *since) {
    double now = host_seconds(), took = now - *since;
    *since = now;
    return result_set(job->context, job->result, key, json_real(took));
}

snug_result *snug_fit(snug_context *context, const snug_fit_options *options) {
    BEGIN_COMMAND(context);
    fit_job job = {context,
                   options,
                   {.context = context},
                   result_new(context, "snug.fit/1"),
                   .routing_changed = NAN,
                   .header = {.memory = {.context = context}}};
    team ranks;
    double clock = host_seconds();
    bool spares_journal = false;
    bool ok = team_begin(context, &ranks) && job.result && read_inputs(&job) && make_plan(&job) &&
              fit_describe_inputs(&job) && fit_join_ranks(&job) && open_work(&job) && fit_estimate(&job) &&
              claim_work(&job, &spares_journal) && timed(&job, "seconds.preparing", &clock) &&
              (options->imatrix || calibration_finish(&job.measuring, job.result)) &&
              timed(&job, "seconds.calibrating", &clock) && price_types(&job) &&
              (options->dry_run || fit_describe_experts(&job)) && timed(&job, "seconds.pricing", &clock) &&
              (team_leads(context) ? make_files(&job) : fit_follow(&job)) &&
              timed(&job, "seconds.rounding_and_proof", &clock) && device_record(context, job.result) &&
              result_set(context, job.result, "peak_memory_bytes", json_integer((json_int_t)host_peak_memory()));
    snug_result *result = team_end(context, job.result, ok);
    ok = result;
    for (size_t i = 0; i < job.written_count; i++)
        output_close(&job.written[i]);
    journal_close(&job.finished, ok && !spares_journal);
    work_folder_close(&job.work, ok);
    corrector_close(&job.correcting);
    prober_close(&job.probe);
    side_close(job.reference);
    panel_free(&job.held_out);
    model_writer_free(&job.header);
    budget_free(&job.machine);
    curvature_free(&job.guessed);
    calibration_close(&job.measuring, ok);
    imatrix_free(&job.importance);
    recipe_free(&job.rules);
    model_close(&job.model);
    pool_free(&job.memory);
    return result;
}
