/* `fit`, from start to finish. Whatever can be refused is refused before the long work. */
#include "base/host.h"
#include "import/source.h"
#include "quantize/fit_job.h"

enum { HELD_OUT_TOKENS = 8192, LEAST_HELD_OUT_TOKENS = 128 };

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
    return calibration_read(job->context, &job->model, &options->calibration, &job->measuring) &&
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
    return job->short_name && fit_choose_target(job) &&
           (!options->recipe || recipe_load(context, options->recipe, &job->rules)) &&
           source_open(context, options->model, MODEL_WITH_DATA, &job->model) && fit_read_target(job) &&
           read_curvature_inputs(job) && (options->dry_run || read_held_out(job)) && list_input_paths(job);
}

/* The first plan, from names alone, refuses most of what the second would, without running the model. */
static bool make_plan(fit_job *job) {
    if (!fit_prepare_header(job) || (job->target == TARGET_RULE && !fit_prepare_search(job)) || !fit_make_plan(job) ||
        !fit_check_outputs(job))
        return false;
    job->source = job->options->imatrix ? &job->guessed : &job->measuring.measured;
    return (job->options->imatrix ? curvature_from_imatrix(job->context, &job->model, &job->importance, &job->guessed)
                                  : calibration_start(&job->measuring)) &&
           fit_make_plan(job);
}

static bool remember_reference(fit_job *job) {
    if (!job->reference)
        job->reference = side_remember(job->context, &job->model, &job->held_out, &(model_arithmetic){0});
    return job->reference;
}

static bool prove(fit_job *job, const output_file *file, json_t *into) {
    json_t *statistics = remember_reference(job) ? summary_of_model(job->context, job->reference, file->partial_path,
                                                                    &(model_arithmetic){0}, "scoring held-out text")
                                                 : NULL;
    return statistics && fit_describe_proof(job, statistics, into);
}

static bool make_file(fit_job *job, size_t index, json_t *into) {
    snug_context *context = job->context;
    const char *path = fit_allocate(job, index) ? fit_output_path(job, index) : NULL;
    if (!path || job->options->dry_run)
        return path && fit_describe_file(job, index, NULL, NULL, into);
    output_file file;
    bool ok = output_open(context, path, &file);
    if (job->target == TARGET_RULE)
        ok =
            ok && remember_reference(job) && fit_search(job, &file) && (file.path = path = fit_output_path(job, index));
    else
        ok = ok && fit_write(job, &file) && prove(job, &file, into);
    ok = ok && fit_describe_file(job, index, path, &file, into) &&
         (index + 1 < job->file_count || fit_describe_model(job)) && output_check(context, path, job->input_paths, 0) &&
         output_commit(&file);
    output_close(&file);
    return ok && (job->target != TARGET_MACHINE ||
                  result_set(context, into, "ledger", budget_ledger(context, &job->machine, path)));
}

static bool make_files(fit_job *job) {
    json_t *others = json_array();
    bool ok = result_set(job->context, job->result, "other_files", others) && make_file(job, 0, job->result);
    for (size_t i = 1; ok && i < job->file_count; i++)
        ok = (json_array_append_new(others, json_object()) == 0 || fail(job->context, "out of memory")) &&
             make_file(job, i, json_array_get(others, i - 1));
    return ok;
}

static bool timed(fit_job *job, const char *key, double *since) {
    double now = host_seconds(), took = now - *since;
    *since = now;
    return result_set(job->context, job->result, key, json_real(took));
}

snug_result *snug_fit(snug_context *context, const snug_fit_options *options) {
    context_begin(context);
    fit_job job = {context,
                   options,
                   {.context = context},
                   result_new(context, "snug.fit/1"),
                   .header = {.memory = {.context = context}}};
    double clock = host_seconds();
    bool ok = job.result && read_inputs(&job) && make_plan(&job) && fit_describe_inputs(&job) &&
              timed(&job, "seconds.preparing", &clock) &&
              (options->imatrix || calibration_finish(&job.measuring, job.result)) &&
              timed(&job, "seconds.calibrating", &clock) && plan_price(context, &job.choices, job.source) &&
              timed(&job, "seconds.pricing", &clock) && make_files(&job) &&
              timed(&job, "seconds.rounding_and_proof", &clock);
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
    return result_finish(job.result, ok);
}
