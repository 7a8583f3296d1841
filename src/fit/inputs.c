#include "fit/inputs.h"

#include "format/model_layout.h"
#include "source/source.h"

#include <string.h>

enum { HELD_OUT_TOKENS = 8192, LEAST_HELD_OUT_TOKENS = 128 };

static bool choose_effort(fit_inputs *self) {
    static const fit_effort efforts[] = {{"default", CALIBRATION_TOKENS, EFFORT_DEFAULT, false},
                                         {"fast", CALIBRATION_TOKENS / 4, EFFORT_FAST, false},
                                         {"max", 2 * CALIBRATION_TOKENS, EFFORT_MAX, true}};
    const char *name = self->options->effort;
    for (self->effort = efforts; self->effort < efforts + COUNT_OF(efforts); self->effort++)
        if (!name || strcmp(name, self->effort->name) == 0)
            return true;
    return fail(self->context, "--effort is fast, default or max, not '%s'", name);
}

static bool read_held_out(fit_inputs *self) {
    const snug_fit_options *options = self->options;
    int64_t usual = self->target.kind == TARGET_RULE ? 2 * HELD_OUT_TOKENS : HELD_OUT_TOKENS;
    panel_request request = {options->held_out, BUILT_IN_HELD_OUT, options->calibration.row_length,
                             .max_tokens = options->held_out_tokens ? options->held_out_tokens : usual};
    request.min_tokens = MIN(LEAST_HELD_OUT_TOKENS, request.max_tokens);
    return panel_make(self->context, &self->model, &request, &self->held_out) ||
           fail_within(self->context, "held-out text");
}

static bool choose_provider(const fit_inputs *self, curvature_provider *out) {
    const snug_fit_options *options = self->options;
    return options->imatrix
               ? provider_from_imatrix(self->context, &self->model, options->imatrix, options->calibration.work, out)
               : provider_from_text(self->context, &self->model, &options->calibration, self->effort->tokens, out);
}

/* A misspelt rule would otherwise leave its tensors to the allocation, or to a broader rule, unnoticed. */
static bool note_idle_rules(fit_inputs *self) {
    const recipe *rules = &self->rules;
    bool *used = POOL_ARRAY(&self->memory, bool, rules->count);
    for (size_t i = 0; used && i < self->model.tensor_count; i++) {
        const recipe_rule *rule = NULL;
        if (!recipe_match_in_model(rules, model_is_tied(&self->model), self->model.tensors[i].name, &rule))
            return false;
        if (rule)
            used[rule - rules->rules] = true;
    }
    size_t idle = 0, first = 0;
    for (size_t i = 0; used && i < rules->count; i++)
        if (!used[i] && idle++ == 0)
            first = i;
    if (idle)
        context_note(self->context, "The rule on line %d of %s takes no tensor%s; snug recipe check says why.",
                     rules->rules[first].line, rules->label, idle > 1 ? ", nor do some later ones" : "");
    return used;
}

static bool list_paths(fit_inputs *self, const panel *calibration) {
    const snug_fit_options *options = self->options;
    const char *named[] = {
        options->like,         options->recipe, options->imatrix, options->rule, options->serving.projector,
        options->serving.draft};
    const char **paths = POOL_ARRAY(&self->memory, const char *, COUNT_OF(named) + self->model.part_count);
    if (!paths)
        return false;
    memcpy(paths, named, sizeof named);
    memcpy(paths + COUNT_OF(named), self->model.paths, self->model.part_count * sizeof *paths);
    self->paths = (snug_strings){paths, COUNT_OF(named) + self->model.part_count};
    self->paths = panel_input_paths(&self->memory, calibration, self->paths);
    self->paths = panel_input_paths(&self->memory, &self->held_out, self->paths);
    return !self->memory.failed;
}

bool fit_read_inputs(snug_context *context, const snug_fit_options *given, bool leads, fit_inputs *out,
                     curvature_provider *provider) {
    *out = (fit_inputs){context, given, .memory = {.context = context}};
    if (!given->model)
        return fail(context, "fit needs a model");
    snug_fit_options *options = pool_copy(&out->memory, given, sizeof *given);
    out->short_name = source_short_name(&out->memory, given->model);
    if (!options || !out->short_name)
        return false;
    out->options = options;
    return choose_effort(out) && target_choose(context, options, &out->target) &&
           (!options->recipe || recipe_load(context, options->recipe, &out->rules)) &&
           source_fetch_companions(&out->memory, options->model, options->calibration.work, &options->serving) &&
           source_open_with_work(context, options->model, options->calibration.work, &out->model) &&
           (!options->recipe || note_idle_rules(out)) &&
           ((out->target.kind == TARGET_MACHINE && !leads) ||
            target_read(&out->memory, options, &out->model, &out->target)) &&
           choose_provider(out, provider) && (options->dry_run || read_held_out(out)) &&
           list_paths(out, &provider->text);
}

void fit_close_inputs(fit_inputs *self) {
    panel_free(&self->held_out);
    budget_free(&self->target.machine);
    recipe_free(&self->rules);
    model_close(&self->model);
    pool_free(&self->memory);
}
