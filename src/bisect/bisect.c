/* `snug bisect`: gate the candidate, search on its worst rows, write the repair, and gate that. */
#include "bisect/bisect.h"
#include "base/input_watch.h"

#include "base/text.h"
#include "device/device.h"
#include "engine/ik/tools.h"
#include "source/source.h"

#include <string.h>
#include <unistd.h>

typedef struct {
    const char *model, *recipe, *journal;
    output_file file;
} outputs;

static const char *without_gguf(pool *memory, const char *path) {
    return pool_string(memory, path, string_stem_length(path, ".gguf"));
}

static bool name_outputs(bisection *state, outputs *out) {
    const snug_bisect_options *options = state->options;
    pool *memory = &state->memory;
    const char *name =
        state->weights.candidate
            ? without_gguf(memory, file_base_name(state->candidate.is_converted ? state->candidate.paths[0]
                                                                                : options->candidate))
            : state->weights.copies[0].simulated->name;
    out->model = options->output ? options->output : name ? pool_format(memory, "%s-repaired.gguf", name) : NULL;
    const char *stem = out->model ? without_gguf(memory, out->model) : NULL;
    return stem && (out->recipe = options->recipe ? options->recipe : pool_format(memory, "%s.recipe.txt", stem)) &&
           (out->journal = pool_format(memory, "%s.bisect.json", out->model));
}

static bool open_outputs(bisection *state, outputs *out) {
    if (!name_outputs(state, out))
        return false;
    /* Two spellings of one path share a lock. */
    output_file recipe = {0};
    bool ok = output_check(state->context, out->model, (snug_strings){0}, bisect_weights_disk_bytes(&state->weights)) &&
              output_check(state->context, out->recipe, (snug_strings){0}, 0) &&
              output_open(state->context, out->model, &out->file) && output_open(state->context, out->recipe, &recipe);
    output_close(&recipe);
    return ok &&
           (strcmp(out->recipe, out->journal) != 0 || fail(state->context, "%s is the journal's name", out->recipe)) &&
           bisect_open_journal(state, out->journal);
}

static bool open_models(bisection *state) {
    const snug_bisect_options *options = state->options;
    snug_context *context = state->context;
    bool simulated = simulated_type_find(options->candidate) && !file_exists(options->candidate);
    return source_open(context, options->reference, MODEL_WITH_DATA, &state->reference) &&
           (simulated || (source_open(context, options->candidate, MODEL_WITH_DATA, &state->candidate) &&
                          tokenizers_require_same(context, &state->reference, &state->candidate))) &&
           (state->candidate.runtime != RUNTIME_IK || ik_check_tools(context)) &&
           bisect_weights_plan(&state->memory, &state->reference, simulated ? NULL : &state->candidate, options,
                               &state->weights) &&
           model_add_inputs(context, &state->reference, "reference", state->result) &&
           (simulated || model_add_inputs(context, &state->candidate, "candidate", state->result));
}

static json_t *cap_json(uint64_t cap) {
    return cap > INT64_MAX ? json_null() : json_integer((json_int_t)cap);
}

static bool record_settings(bisection *state) {
    const bisect_space *space = &state->weights.space;
    const rounded_copy *restored = &state->weights.copies[COPY_RESTORED];
    const eval_set *set = &state->choosing;
    json_t *bases = json_array();
    for (int base = 0; base < space->base_count; base++)
        json_array_append_new(bases, json_string(space->bases[base]));
    json_t *settings = json_pack("{s:s, s:b, s:o, s:s?, s:o, s:o, s:I, s:s, s:s}", "activations",
                                 activation_mode_name(set->how.activations), "simulated", !state->weights.candidate,
                                 "base_types", bases, "restore_type", restored->holds ? restored->type.name : NULL,
                                 "cap_parameters", cap_json(space->cap_parameters), "cap_bytes",
                                 cap_json(space->cap_bytes), "score_from", (json_int_t)set->from, "choosing_sha256",
                                 set->rows->hash.hex, "held_out_sha256", state->held_out.rows->hash.hex);
    return json_object_update_new(json_object_get(state->result, "settings"), settings) == 0 ||
           fail_out_of_memory(state->context);
}

static gate_request request_for(const bisection *state) {
    return (gate_request){&state->rule, .calibration = state->options->calibration, .vocabulary = &state->reference};
}

static bool prepare(bisection *state, outputs *out) {
    const snug_bisect_options *options = state->options;
    snug_context *context = state->context;
    gate_request request = request_for(state);
    request.red = options->decisions.red;
    return rule_load(&state->memory, options->rule, &state->rule) &&
           rule_load(&state->memory, options->target ? options->target : options->rule, &state->target) &&
           rule_record(context, &state->rule, "rule", state->result) &&
           (!options->target || rule_record(context, &state->target, "target", state->result)) && open_models(state) &&
           bisect_read_rows(state) &&
           gate_check_request(&state->choosing,
                              &(gate_candidate){.model = &state->reference, .keys = state->weights.candidate}, &request,
                              state->result) &&
           gate_record_choosing_rows(&state->memory, state->choosing.rows, state->choosing.of_text,
                                     state->weights.candidate, &state->weights.layout) &&
           bisect_weights_price(&state->weights, options) && record_settings(state) && open_outputs(state, out);
}

/* Each report names the rule that judged it. */
static json_t *run_gate(bisection *state, const eval_set *set, const gate_candidate *candidate,
                        const gate_request *request, gate_run *gate) {
    json_t *report = json_pack("{s:s}", "rule_sha256", state->rule.hash.hex);
    bool ok = (report || fail_out_of_memory(state->context)) && gate_evaluate(set, candidate, request, report, gate);
    return result_finish(report, ok);
}

static bool gate_before_repair(bisection *state) {
    const snug_bisect_options *options = state->options;
    gate_candidate candidate = {options->candidate, state->weights.candidate, .keys = state->weights.candidate};
    if (options->observed)
        candidate = (gate_candidate){options->observed, .stored = &state->observed};
    gate_request request = request_for(state);
    request.for_choosing = true;
    gate_run gate = {0};
    json_t *report = run_gate(state, &state->choosing, &candidate, &request, &gate);
    if (!report || !result_set(state->context, state->journal, "before", report))
        return false;
    if (options->observed && !gate.found.scored.row_count)
        return fail(state->context, "%s answers none of the rows of %s", options->observed, options->decisions.path);
    return bisect_select_rows(state, &gate) && bisect_save_journal(state);
}

/* Of the file as it stands, before its commit. */
static bool gate_repair(bisection *state, const outputs *out, const eval_set *set, json_t *holder, const char *key,
                        snug_status *verdict) {
    gate_request request = request_for(state);
    request.for_choosing = request.red_arms = set == &state->choosing;
    request.red = request.red_arms ? state->options->decisions.red : request.red;
    model_file repaired;
    gate_run gate = {0};
    json_t *report = NULL;
    bool ok =
        model_open(state->context, out->file.partial_path, MODEL_WITH_DATA, &repaired) &&
        (report = run_gate(state, set, &(gate_candidate){out->model, &repaired, .keys = &repaired}, &request, &gate)) &&
        result_set(state->context, holder, key, report);
    *verdict = gate.verdict;
    model_close(&repaired);
    return ok;
}

/* The runner-up gets its turn only if the first choice fails. Held-out rows play no part in that. */
static bool settle_choice(bisection *state, const bisect_findings *found, outputs *out, const bisect_trial **chosen,
                          snug_status *verdict) {
    json_t *choices = json_array();
    if (!result_set(state->context, state->result, "choices", choices))
        return false;
    for (int i = 0; i < found->chosen_count; i++)
        if (!result_append(state->context, choices, bisect_describe_choice(state, &found->trials[found->adopted[i]])))
            return false;
    int gated = 0;
    for (*verdict = SNUG_FAIL; gated < found->chosen_count && *verdict == SNUG_FAIL; gated++)
        if (!bisect_write_model(&state->weights, &found->trials[found->adopted[gated]].config, &out->file) ||
            !gate_repair(state, out, &state->choosing, json_array_get(choices, gated), "gate", verdict))
            return false;
    bool both_fail = gated == 2 && *verdict == SNUG_FAIL;
    int pick = gated == 2 && !both_fail ? 1 : 0;
    *chosen = &found->trials[found->adopted[pick]];
    json_t *choice = json_array_get(choices, pick);
    bool ok = result_set(state->context, state->result, "all_rows", json_incref(json_object_get(choice, "gate")));
    json_object_del(choice, "gate");
    return ok && result_set(state->context, state->result, "chosen", json_incref(choice)) &&
           (!both_fail || bisect_write_model(&state->weights, &(*chosen)->config, &out->file));
}

static bool commit(bisection *state, const bisect_trial *chosen, outputs *out) {
    snug_context *context = state->context;
    const char *recipe = bisect_recipe(&state->weights, &chosen->config);
    digest hash;
    uint64_t bytes = 0;
    output_file files[] = {{.is_open = false}, out->file};
    out->file = (output_file){0};
    bool ok = recipe && hash_file(context, files[1].partial_path, &hash, &bytes) &&
              result_set(context, state->result, "output",
                         json_pack("{s:o, s:I, s:s, s:o}", "path", result_text(out->model), "bytes", (json_int_t)bytes,
                                   "sha256", hash.hex, "recipe", result_text(out->recipe))) &&
              output_open(context, out->recipe, &files[0]) && output_write(&files[0], recipe, strlen(recipe)) &&
              output_commit_all(files, COUNT_OF(files));
    output_close(&files[0]);
    output_close(&files[1]);
    return ok;
}

static bool repair(bisection *state, outputs *out, snug_status *verdict) {
    bisect_findings found;
    const char *folder = file_parent(&state->memory, out->model);
    if (!folder || !bisect_weights_round(&state->weights, folder) || !bisect_run_reference(state, &state->choosing) ||
        (!json_object_get(state->journal, "selection") && !gate_before_repair(state)) ||
        !bisect_load_selection(state) || !bisect_run_search(state, &found) || !bisect_report_search(state, &found))
        return false;
    *verdict = SNUG_INCONCLUSIVE;
    if (!found.chosen_count)
        return true;
    const bisect_trial *chosen = NULL;
    snug_status held_out = SNUG_PASS;
    if (!settle_choice(state, &found, out, &chosen, verdict))
        return false;
    /* A repair that has already failed does not spend the held-out rows. */
    if (*verdict != SNUG_FAIL && (!bisect_run_reference(state, &state->held_out) ||
                                  !gate_repair(state, out, &state->held_out, state->result, "held_out", &held_out)))
        return false;
    *verdict = verdict_worse(*verdict, held_out);
    return commit(state, chosen, out);
}

snug_result *snug_bisect(snug_context *context, const snug_bisect_options *options) {
    BEGIN_COMMAND(context);
    if (!options->reference || !options->candidate)
        return fail_null(context, "bisect needs a reference and a candidate");
    bisection state = {context, {.context = context}, options, .result = result_new(context, "snug.bisect/1")};
    outputs out = {0};
    snug_status verdict = SNUG_FAIL;
    bool ok = state.result && prepare(&state, &out) && repair(&state, &out, &verdict) &&
              device_record(context, state.result) &&
              result_set(context, state.result, "verdict", json_string(verdict_name(verdict)));
    ok = inputs_held(context, ok);
    if (ok && out.journal)
        unlink(out.journal);
    output_close(&out.file);
    json_decref(state.journal);
    bisect_free_rows(&state);
    bisect_weights_free(&state.weights);
    model_close(&state.candidate);
    model_close(&state.reference);
    pool_free(&state.memory);
    return result_finish(state.result, ok);
}
