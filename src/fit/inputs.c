#include "fit/inputs.h"

#include "base/size.h"
#include "base/text.h"
#include "curvature/sharing.h"
#include "format/model_layout.h"
#include "measure/walk.h"
#include "release/importance.h"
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

static int64_t held_out_tokens(const fit_inputs *self) {
    int64_t usual = self->target.kind == TARGET_RULE ? 2 * HELD_OUT_TOKENS : HELD_OUT_TOKENS;
    return self->options->held_out_tokens ? self->options->held_out_tokens : usual;
}

static bool sketch_held_out(fit_inputs *self) {
    int64_t asked = self->options->calibration.row_length, tokens = MIN(held_out_tokens(self), PANEL_MAX_TOKENS);
    int64_t length = MAX(MIN(asked > 0 ? MIN(asked, MAX_ROW_LENGTH) : PANEL_DEFAULT_ROW_LENGTH, tokens), 2);
    panel *rows = &self->held_out;
    *rows = (panel){{.context = self->context},
                    .count = MAX(divide_up(tokens, length), 1),
                    .tokens = tokens,
                    .vocabulary = model_vocabulary_rows(&self->model)};
    return (rows->rows = rows_of_length(&rows->memory, rows->count, length));
}

static bool read_held_out(fit_inputs *self) {
    const snug_fit_options *options = self->options;
    panel_request request = {options->held_out, BUILT_IN_HELD_OUT, options->calibration.row_length,
                             .max_tokens = held_out_tokens(self)};
    request.min_tokens = MIN(LEAST_HELD_OUT_TOKENS, request.max_tokens);
    if (!panel_make(self->context, &self->model, &request, &self->held_out))
        return fail_within(self->context, "held-out text");
    return scored_positions((token_row){.length = longest_row(&self->held_out)}, FIRST_USEFUL_POSITION) > 0 ||
           fail(self->context, "held-out text: no document has over two tokens, so there is nothing to score");
}

static bool choose_provider(const fit_inputs *self, model_extent extent, curvature_provider *out) {
    const snug_fit_options *options = self->options;
    return options->imatrix
               ? provider_from_imatrix(self->context, &self->model, options->imatrix, options->calibration.work, out)
               : (extent == MODEL_WITH_DATA ? provider_from_text : provider_from_lengths)(
                     self->context, &self->model, &options->calibration, self->effort->tokens, out);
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
    const char *named[] = {options->recipe, options->imatrix, options->rule, options->serving.projector,
                           options->serving.draft};
    size_t fixed = COUNT_OF(named) + FIT_MAX_FILES;
    const char **paths = POOL_ARRAY(&self->memory, const char *, fixed + self->model.part_count);
    if (!paths)
        return false;
    memcpy(paths, named, sizeof named);
    memcpy(paths + COUNT_OF(named), self->target.like_paths, sizeof self->target.like_paths);
    memcpy(paths + fixed, self->model.paths, self->model.part_count * sizeof *paths);
    self->paths = (snug_strings){paths, fixed + self->model.part_count};
    self->paths = panel_input_paths(&self->memory, calibration, self->paths);
    self->paths = panel_input_paths(&self->memory, &self->held_out, self->paths);
    return !self->memory.failed;
}

/* A folder that is not there yet is known by its final slash, or by --card. */
static bool choose_folder(fit_inputs *self, bool leads) {
    const char *output = self->options->output;
    bool has_slash = output && *output && output[strlen(output) - 1] == '/';
    if (output && !has_slash && !self->options->card && !file_is_folder(output))
        return true;
    self->folder = pool_format(&self->memory, "%s%s", output ? output : "", output && *output && !has_slash ? "/" : "");
    return self->folder && (!*self->folder || !leads || self->options->dry_run || folder_create(self->context, output));
}

const char *fit_imatrix_path(pool *memory, const fit_inputs *self) {
    const char *output = self->options->output;
    return self->folder ? pool_format(memory, "%s%s-imatrix.gguf", self->folder, self->short_name)
                        : pool_format(memory, "%.*s-imatrix.gguf", (int)string_stem_length(output, ".gguf"), output);
}

static bool size_presets(fit_inputs *self, const curvature_provider *provider) {
    const char *own = self->options->imatrix, *path = own ? own : fit_imatrix_path(&self->memory, self);
    if (!path)
        return false;
    self->target.matrix_record = own ? imatrix_record_of(&provider->importance, file_base_name(path))
                                     : (imatrix_record){file_base_name(path), importance_dataset(provider), 1, 1};
    return target_size_presets(&self->memory, &self->model, self->options->baseline, &self->target);
}

static bool open_model(fit_inputs *self, model_extent extent) {
    const char *source = self->options->model;
    source_gguf found;
    return source_find(&self->memory, source, extent, self->options->calibration.work, &found) &&
           source_open_found(self->context, &found, extent, &self->model) &&
           source_refuse_capture(self->context, source, &self->model);
}

static bool read_inputs(snug_context *context, const snug_fit_options *given, bool leads, model_extent extent,
                        fit_inputs *out, curvature_provider *provider) {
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
           open_model(out, extent) && (!options->recipe || note_idle_rules(out)) &&
           ((out->target.kind == TARGET_MACHINE && !leads) ||
            target_read(&out->memory, options, &out->model, &out->target)) &&
           choose_provider(out, extent, provider) &&
           (options->dry_run || (extent == MODEL_WITH_DATA ? read_held_out : sketch_held_out)(out)) &&
           choose_folder(out, leads && extent == MODEL_WITH_DATA) && size_presets(out, provider) &&
           list_paths(out, &provider->text);
}

bool fit_read_inputs(snug_context *context, const snug_fit_options *options, bool leads, fit_inputs *out,
                     curvature_provider *provider) {
    return read_inputs(context, options, leads, MODEL_WITH_DATA, out, provider);
}

bool fit_read_header(snug_context *context, const snug_fit_options *options, fit_inputs *out,
                     curvature_provider *provider) {
    return read_inputs(context, options, true, MODEL_HEADER_ONLY, out, provider);
}

void fit_close_inputs(fit_inputs *self) {
    panel_free(&self->held_out);
    budget_free(&self->target.machine);
    recipe_free(&self->rules);
    model_close(&self->model);
    pool_free(&self->memory);
}
