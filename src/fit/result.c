#include "fit/result.h"

#include "allocate/overflow.h"
#include "base/quantile.h"
#include "curvature/sharing.h"
#include "os/host.h"
#include "panel/built_in.h"
#include "recipe/export.h"
#include "release/usual_memory.h"
#include "source/source.h"

#include <math.h>
#include <string.h>

static json_t *integer_or_null(uint64_t value) {
    return value ? json_integer((json_int_t)value) : json_null();
}

const digest *fit_describe_inputs(pool *memory, const fit_inputs *inputs, const curvature_provider *provider,
                                  json_t *result) {
    static const char *const targets[] = {
        [TARGET_SIZES] = "size", [TARGET_MACHINE] = "machine", [TARGET_RULE] = "rule", [TARGET_RECIPE] = "recipe"};
    const snug_fit_options *options = inputs->options;
    snug_context *context = inputs->context;
    json_t *settings =
        json_pack("{s:s, s:o, s:o, s:o, s:b, s:b, s:s}", "target", targets[inputs->target.kind], "bits_per_weight",
                  result_text(options->bits_per_weight), "like", result_text(options->like), "types",
                  result_text(options->types), "built_in_held_out", built_in_is_all_of(options->held_out), "dry_run",
                  options->dry_run, "kernels", cpu_level_name(context->cpu));
    json_t *model = json_pack("{s:o, s:o, s:o, s:I, s:I}", "source", result_text(options->model), "name",
                              result_text(inputs->short_name), "architecture",
                              result_text(model_string(&inputs->model, "general.architecture", memory)), "parameters",
                              (json_int_t)model_parameters(&inputs->model), "bytes", (json_int_t)inputs->model.bytes);
    const char *license = model_string(&inputs->model, "general.license", memory);
    const char *hub_name = source_repository(memory, options->model);
    bool ok = result_set(context, result, "settings", settings);
    const digest *hashes = NULL;
    ok = result_set(context, result, "model", model) && ok &&
         result_set(context, result, "settings.effort", json_string(inputs->effort->name)) &&
         (!options->repository ||
          result_set(context, result, "settings.repository", result_text(options->repository))) &&
         result_set(context, result, "model.license", result_text(license)) &&
         result_set(context, result, "model.hub_name", result_text(hub_name)) &&
         (hashes = model_hash_inputs(memory, &inputs->model, "model", result)) &&
         (!options->recipe || recipe_add_input(&inputs->rules, "recipe", result)) &&
         (!options->imatrix || result_add_input(context, result, "imatrix", options->imatrix,
                                                &provider->importance_hash, provider->importance_bytes)) &&
         (options->dry_run || panel_add_inputs(context, &inputs->held_out, "held_out", result));
    return ok ? hashes : NULL;
}

static bool describe_recipe(const fit_inputs *inputs, const plan *choices, const preset *label, json_t *into) {
    model_writer typed = {.memory = {.context = inputs->context}};
    for (size_t i = 0; i < inputs->model.tensor_count; i++) {
        const model_tensor *tensor = &inputs->model.tensors[i];
        model_add_tensor(&typed, tensor->name, plan_type(choices, i), tensor->dimensions, tensor->shape);
    }
    recipe_export_request request = {typed.tensors,
                                     typed.tensor_count,
                                     quantizer_for(typed.tensors, typed.tensor_count),
                                     "recipe.txt",
                                     "SOURCE.gguf",
                                     true,
                                     {true, label->file_type},
                                     inputs->options->dry_run};
    json_t *exported = json_object();
    bool ok = result_set(inputs->context, into, "recipe", exported) && !typed.memory.failed &&
              recipe_export(inputs->context, &request, exported);
    if (ok && inputs->options->dry_run)
        recipe_export_notes(inputs->context, exported);
    model_writer_free(&typed);
    return ok;
}

static bool describe_overflows(snug_context *context, const plan *choices, json_t *into) {
    json_t *all = json_array();
    for (size_t i = 0; i < choices->model->tensor_count; i++) {
        json_t *some = plan_describe_overflows(choices, i);
        json_array_extend(all, some);
        json_decref(some);
    }
    plan_note_overflows(context, choices);
    return result_set(context, into, "overflows", all);
}

static bool describe_serving(snug_context *context, const plan *choices, json_t *into) {
    pool memory = {.context = context};
    tensor_type *types = POOL_ARRAY(&memory, tensor_type, choices->model->tensor_count);
    for (size_t i = 0; types && i < choices->model->tensor_count; i++)
        types[i] = tensor_type_of(plan_type(choices, i));
    usual_memory needed;
    bool ok = types && usual_memory_project(context, choices->model, types, &needed) &&
              result_set(context, into, "serving",
                         json_pack("{s:I, s:I}", "context", (json_int_t)needed.context_length, "memory_bytes",
                                   (json_int_t)needed.bytes));
    pool_free(&memory);
    return ok;
}

static bool needs_ik(const plan *choices) {
    for (size_t i = 0; i < choices->model->tensor_count; i++)
        if (!tensor_type_of(plan_type(choices, i)).standard)
            return true;
    return false;
}

static double predicted_kld(const fit_crew *crew, const plan *choices) {
    return crew->provider->curvature.has_scale ? plan_cost(choices) : NAN;
}

bool fit_describe_file(const fit_crew *crew, const plan *choices, size_t index, const char *path, json_t *into) {
    const fit_inputs *inputs = crew->inputs;
    snug_context *context = inputs->context;
    uint64_t tensor_bytes = plan_measure(choices).chosen, bytes = choices->header_bytes + tensor_bytes;
    const preset *label = fit_preset(choices, tensor_bytes), *like = inputs->target.likes[index];
    json_t *output = json_pack("{s:o, s:I, s:o, s:f, s:s, s:o}", "path", result_text(path), "bytes", (json_int_t)bytes,
                               "target_bytes", integer_or_null(inputs->target.sizes[index]), "bits_per_weight",
                               8.0 * (double)bytes / (double)model_parameters(&inputs->model), "preset",
                               (like ? like : label)->name, "sha256", json_null());
    speed_trade trade = choices->trade;
    return result_set(context, into, "output", output) &&
           (!needs_ik(choices) || result_set(context, into, "output.runtime", json_string(runtime_name(RUNTIME_IK)))) &&
           (!like || result_set(context, into, "output.like", json_string(like->name))) &&
           (!inputs->options->card || inputs->target.kind == TARGET_MACHINE ||
            describe_serving(context, choices, into)) &&
           result_set(context, into, "predicted_kld", result_real(predicted_kld(crew, choices))) &&
           result_set(context, into, "tensors", plan_describe_tensors(choices, true)) &&
           result_set(context, into, "kinds", plan_describe_kinds(context, choices)) &&
           describe_overflows(context, choices, into) && describe_recipe(inputs, choices, label, into) &&
           target_describe_speed(&inputs->target, target_bytes(&inputs->target, index), choices, into) &&
           (inputs->target.kind != TARGET_MACHINE ||
            result_set(context, into, "speed_trade",
                       json_pack("{s:f, s:f}", "cpu_work_ratio", trade.work_ratio, "kld_ratio", trade.kld_ratio)));
}

bool fit_describe_held_out(const fit_crew *crew, const fit_proof *proof, json_t *into) {
    snug_context *context = crew->inputs->context;
    pool memory = {.context = context};
    double changed = proof->figures.routing_changed;
    exposure seen;
    bool ok = result_set(context, into, "held_out", json_incref(proof->statistics)) &&
              (isnan(changed) || result_set(context, into, "held_out.routing_changed", json_real(changed))) &&
              fingerprint_measure(&memory, &crew->provider->fingerprint, &crew->inputs->held_out, &seen) &&
              result_set(context, into, "held_out.exposure", exposure_to_json(&seen)) &&
              result_set(context, into, "held_out.panel", panel_summary(context, &crew->inputs->held_out));
    pool_free(&memory);
    return ok;
}

bool fit_describe_proof(const fit_crew *crew, const fit_draft *draft, const fit_proof *proof, json_t *into) {
    return fit_describe_held_out(crew, proof, into) &&
           (!draft->checked_tokens ||
            result_set(crew->inputs->context, into, "self_check",
                       json_pack("{s:I, s:o, s:o}", "tokens", (json_int_t)draft->checked_tokens, "kld",
                                 result_real(draft->kld), "first_kld", result_real(draft->first_kld))));
}

/* It changes `trial`. */
static bool describe_frontier(snug_context *context, plan *trial, double scale, json_t *result) {
    enum { POINTS = 16 };
    plan_forget_mending(trial);
    plan_sizes range = plan_measure(trial);
    double most = fmax(fmin((double)range.most, (double)model_parameters(trial->model)), (double)range.least);
    json_t *points = json_array();
    bool ok = result_set(context, result, "frontier", points);
    for (int i = 0; ok && i < POINTS; i++) {
        double bytes = ceil((double)range.least * pow(most / (double)range.least, (double)i / (POINTS - 1)));
        bool fits = false;
        ok = plan_allocate(context, trial, (uint64_t)bytes, NULL, &fits);
        uint64_t reached = trial->header_bytes + plan_measure(trial).chosen;
        if (ok && fits)
            json_array_append_new(points, json_pack("{s:I, s:o}", "bytes", (json_int_t)reached, "kld",
                                                    result_real(scale * plan_cost(trial))));
    }
    return ok;
}

bool fit_describe_model(const fit_crew *crew, const plan *choices, proof_figures proved, json_t *result) {
    snug_context *context = crew->inputs->context;
    pool memory = {.context = context};
    plan trial = *choices;
    trial.menus = pool_copy(&memory, choices->menus, choices->model->tensor_count * sizeof *choices->menus);
    /* Summed costs understate KLD, so the curve is scaled to pass through the measured point. */
    double scale = proved.kld / predicted_kld(crew, choices);
    bool ok = trial.menus && (!isfinite(scale) || crew->inputs->target.kind == TARGET_RECIPE ||
                              describe_frontier(context, &trial, scale, result));
    pool_free(&memory);
    return ok && (isnan(proved.routing_changed) ||
                  result_set(context, result, "experts.routing_changed", json_real(proved.routing_changed)));
}

/* Of the groups before `end`. Each expert has one matrix in a stack of down projections. */
static int64_t count_experts(const curvature_group *first, const curvature_group *end) {
    int64_t count = 0;
    for (const curvature_group *group = first; group < end; group++)
        if (group->site >= 0 && strstr(group->weights[0]->name, "ffn_down_exps"))
            count += group->weights[0]->shape[2];
    return count;
}

static bool read_tokens(pool *memory, const model_curvature *curvature, const curvature_group *group, void *user) {
    int64_t experts = count_experts(group, group + 1);
    const float *tokens = experts ? curvature_tokens(memory, curvature, group) : NULL;
    double *counts = tokens ? (double *)user + count_experts(curvature->groups, group) : NULL;
    for (int64_t i = 0; tokens && i < experts; i++)
        counts[i] = tokens[i];
    return tokens || !experts;
}

bool fit_describe_experts(const model_curvature *curvature, json_t *result) {
    pool memory = {.context = curvature->memory.context};
    int64_t count = count_experts(curvature->groups, curvature->groups + curvature->group_count), unreached = 0;
    if (count == 0)
        return true;
    double *counts = POOL_ARRAY(&memory, double, count);
    bool ok = counts && groups_share_out(curvature, read_tokens, counts, TEAM_DOUBLE, counts, count * sizeof *counts);
    for (int64_t i = 0; ok && i < count; i++)
        unreached += counts[i] == 0;
    if (ok) {
        sort_doubles(counts, count);
        ok =
            result_set(memory.context, result, "experts",
                       json_pack("{s:I, s:I, s:f, s:f}", "count", (json_int_t)count, "unreached", (json_int_t)unreached,
                                 "least_tokens", counts[0], "median_tokens", sorted_quantile(counts, count, 0.5)));
    }
    pool_free(&memory);
    return ok;
}
