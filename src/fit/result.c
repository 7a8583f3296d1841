/* The result of `fit`. docs/fit.md lists its keys. */
#include "base/quantile.h"
#include "base/team.h"
#include "curvature/ownership.h"
#include "fit/job.h"
#include "os/host.h"
#include "recipe/export.h"

#include <math.h>
#include <string.h>

static json_t *integer_or_null(uint64_t value) {
    return value ? json_integer((json_int_t)value) : json_null();
}

bool fit_describe_inputs(fit_job *job) {
    static const char *const targets[] = {
        [TARGET_SIZES] = "size", [TARGET_MACHINE] = "machine", [TARGET_RULE] = "rule", [TARGET_RECIPE] = "recipe"};
    const snug_fit_options *options = job->options;
    snug_context *context = job->context;
    json_t *settings =
        json_pack("{s:s, s:o, s:o, s:o, s:b, s:b, s:s}", "target", targets[job->target], "bits_per_weight",
                  result_text(options->bits_per_weight), "like", result_text(options->like), "types",
                  result_text(options->types), "built_in_held_out", options->held_out.count == 0, "dry_run",
                  options->dry_run, "kernels", cpu_level_name(context->cpu));
    json_t *model = json_pack(
        "{s:o, s:o, s:o, s:I, s:I}", "source", result_text(options->model), "name", result_text(job->short_name),
        "architecture", result_text(model_string(&job->model, "general.architecture", &job->memory)), "parameters",
        (json_int_t)model_parameters(&job->model), "bytes", (json_int_t)job->model.bytes);
    const char *license = model_string(&job->model, "general.license", &job->memory);
    const char *hub_name =
        file_exists(options->model) ? NULL : pool_string(&job->memory, options->model, strcspn(options->model, "@"));
    bool ok = result_set(context, job->result, "settings", settings);
    return result_set(context, job->result, "model", model) && ok &&
           result_set(context, job->result, "settings.effort", json_string(job->effort->name)) &&
           result_set(context, job->result, "model.license", result_text(license)) &&
           result_set(context, job->result, "model.hub_name", result_text(hub_name)) &&
           model_add_inputs(context, &job->model, "model", job->result) &&
           (!options->recipe || recipe_add_input(&job->rules, "recipe", job->result)) &&
           (!options->imatrix || result_add_input(context, job->result, "imatrix", options->imatrix, NULL, 0)) &&
           (options->dry_run || panel_add_inputs(context, &job->held_out, "held_out", job->result));
}

static bool describe_recipe(fit_job *job, const preset *label, json_t *into) {
    for (size_t i = 0; i < job->model.tensor_count; i++)
        model_retype_tensor(&job->header, i, plan_type(&job->choices, i));
    recipe_export_request request = {
        job->header.tensors,      job->header.tensor_count, QUANTIZER_LLAMA, "recipe.txt", "SOURCE.gguf", true,
        {true, label->file_type}, job->options->dry_run};
    json_t *exported = json_object();
    bool ok = result_set(job->context, into, "recipe", exported) && recipe_export(job->context, &request, exported);
    if (ok && job->options->dry_run)
        recipe_export_notes(job->context, exported);
    return ok;
}

static void note_overflows(snug_context *context, const json_t *overflows, const char *backend) {
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(overflows); i++) {
        const json_t *entry = json_array_get(overflows, i);
        if (json_is_true(result_get(entry, "exceeds")) && strcmp(snug_result_string(entry, "backend"), backend) == 0)
            first = count++ ? first : snug_result_string(entry, "tensor");
    }
    if (first)
        context_note(context, "On %s this file may give wrong results: %s%s overflows F16 there. BF16 would not.",
                     backend, first, count > 1 ? ", among others," : "");
}

static bool describe_overflows(snug_context *context, json_t *into) {
    const json_t *tensors = result_get(into, "tensors");
    json_t *all = json_array();
    for (size_t i = 0; i < json_array_size(tensors); i++)
        json_array_extend(all, result_get(json_array_get(tensors, i), "overflows"));
    for (backend_kind backend = 0; backend < BACKEND_COUNT; backend++)
        note_overflows(context, all, backend_kind_name(backend));
    return result_set(context, into, "overflows", all);
}

bool fit_describe_file(fit_job *job, size_t index, const char *path, json_t *into) {
    snug_context *context = job->context;
    uint64_t tensor_bytes = plan_measure(&job->choices).chosen, bytes = job->header_bytes + tensor_bytes;
    const preset *label = fit_preset(job, tensor_bytes);
    json_t *output = json_pack("{s:o, s:I, s:o, s:f, s:s, s:o}", "path", result_text(path), "bytes", (json_int_t)bytes,
                               "target_bytes", integer_or_null(job->sizes[index]), "bits_per_weight",
                               8.0 * (double)bytes / (double)model_parameters(&job->model), "preset", label->name,
                               "sha256", json_null());
    speed_trade trade = job->choices.trade;
    /* An importance matrix ranks tensors, but gives no scale. */
    double predicted = job->options->imatrix ? NAN : plan_cost(&job->choices);
    return result_set(context, into, "output", output) &&
           result_set(context, into, "predicted_kld", result_real(predicted)) &&
           result_set(context, into, "tensors", plan_describe_tensors(&job->choices, true)) &&
           result_set(context, into, "kinds", plan_describe_kinds(result_get(into, "tensors"))) &&
           describe_overflows(context, into) && describe_recipe(job, label, into) &&
           (job->target != TARGET_MACHINE ||
            result_set(context, into, "speed_trade",
                       json_pack("{s:f, s:f}", "cpu_work_ratio", trade.work_ratio, "kld_ratio", trade.kld_ratio)));
}

bool fit_describe_proof(fit_job *job, json_t *statistics, json_t *into) {
    snug_context *context = job->context;
    exposure seen;
    return result_set(context, into, "held_out", statistics) && fit_describe_routing(job, statistics) &&
           fingerprint_measure(&job->memory, &job->print, &job->held_out, &seen) &&
           result_set(context, into, "held_out.exposure", exposure_to_json(&seen)) &&
           result_set(context, into, "held_out.panel", panel_summary(context, &job->held_out));
}

/* Summed costs understate KLD, so the curve is scaled to pass through the measured point. */
static bool describe_frontier(fit_job *job) {
    enum { POINTS = 16 };
    double scale =
        snug_result_number(job->result, "held_out.kld.mean") / snug_result_number(job->result, "predicted_kld");
    if (!isfinite(scale) || job->target == TARGET_RECIPE)
        return true;
    plan_forget_mending(&job->choices);
    plan_sizes range = plan_measure(&job->choices);
    double most = fmax(fmin((double)range.most, (double)model_parameters(&job->model)), (double)range.least);
    json_t *points = json_array();
    bool ok = result_set(job->context, job->result, "frontier", points);
    for (int i = 0; ok && i < POINTS; i++) {
        double bytes = ceil((double)range.least * pow(most / (double)range.least, (double)i / (POINTS - 1)));
        bool fits = false;
        ok = plan_allocate(job->context, &job->choices, (uint64_t)bytes, NULL, &fits);
        if (ok && fits)
            json_array_append_new(
                points, json_pack("{s:I, s:o}", "bytes",
                                  (json_int_t)job->header_bytes + (json_int_t)plan_measure(&job->choices).chosen, "kld",
                                  result_real(scale * plan_cost(&job->choices))));
    }
    return ok;
}

/* Adds a stack's counts of tokens to the leader's list. They lie with its owner. */
static bool count_tokens(pool *memory, const curvature *source, const curvature_group *group, int owner,
                         double **counts, int64_t *count) {
    snug_context *context = memory->context;
    int64_t experts = group->weights[0]->shape[2];
    float *tokens =
        is_ours(context, owner) ? (float *)curvature_tokens(memory, source, group) : POOL_ARRAY(memory, float, experts);
    if (!tokens || !team_pass(context, MAX(owner, 0), 0, tokens, experts * sizeof *tokens))
        return false;
    for (int64_t i = 0; i < experts; i++) {
        if (!(*counts = pool_grow(memory, *counts, *count, sizeof **counts)))
            return false;
        (*counts)[(*count)++] = tokens[i];
    }
    return true;
}

bool fit_describe_experts(fit_job *job) {
    pool memory = {.context = job->context};
    const curvature *source = job->source;
    const int *owners = group_owners(&memory, source);
    double *counts = NULL;
    int64_t count = 0, unreached = 0;
    bool ok = owners;
    for (size_t i = 0; ok && i < source->group_count; i++) {
        const curvature_group *group = &source->groups[i];
        if (group->site >= 0 && strstr(group->weights[0]->name, "ffn_down_exps"))
            ok = count_tokens(&memory, source, group, owners[i], &counts, &count);
    }
    for (int64_t i = 0; ok && counts && i < count; i++)
        unreached += counts[i] == 0;
    if (ok && counts) {
        sort_doubles(counts, count);
        ok =
            result_set(job->context, job->result, "experts",
                       json_pack("{s:I, s:I, s:f, s:f}", "count", (json_int_t)count, "unreached", (json_int_t)unreached,
                                 "least_tokens", counts[0], "median_tokens", sorted_quantile(counts, count, 0.5)));
    }
    pool_free(&memory);
    return ok;
}

bool fit_describe_model(fit_job *job) {
    json_t *changed = result_get(job->result, "held_out.routing_changed");
    return describe_frontier(job) &&
           (!changed || result_set(job->context, job->result, "experts.routing_changed", json_incref(changed)));
}
