/* The journal that lets an interrupted search go on. */
#include "bisect/bisect.h"

#include "base/limited_json.h"
#include "base/noted_file.h"
#include "device/device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define JOURNAL_SCHEMA "snug.bisect-journal/1"

static void hash_string(hasher *sum, const char *string) {
    hasher_add(sum, string ? string : "", string ? strlen(string) + 1 : 1);
}

/* All that the outcomes depend on. */
static bool hash_plan(const bisection *state, digest *plan) {
    snug_context *context = state->context;
    const bisect_space *space = &state->weights.space;
    const rounded_copy *restored = &state->weights.copies[COPY_RESTORED];
    const eval_set *set = &state->choosing;
    const char *words[] = {snug_version(),
                           snug_llama_version(),
                           device_identity(context),
                           state->options->candidate,
                           state->rule.hash.hex,
                           state->target.hash.hex,
                           set->rows->hash.hex,
                           state->held_out.rows->hash.hex,
                           restored->holds ? restored->type.name : NULL};
    const uint64_t numbers[] = {context->cpu, set->how.activations, set->from, space->cap_parameters, space->cap_bytes};
    hasher sum = {0};
    hasher_add(&sum, numbers, sizeof numbers);
    if (set->head)
        hasher_add(&sum, &set->head->temperature, sizeof set->head->temperature);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        hash_string(&sum, words[i]);
    for (int base = 0; base < space->base_count; base++)
        hash_string(&sum, space->bases[base]);
    for (const noted_file *input = context->files; input; input = input->earlier)
        if (input->role == NOTED_INPUT && input->size) {
            hash_string(&sum, input->path);
            hash_string(&sum, input->bytes);
        }
    return hasher_finish(context, &sum, plan);
}

static bool has_string(const json_t *object, const char *key, const char *value) {
    return snug_result_string(object, key) && strcmp(snug_result_string(object, key), value) == 0;
}

bool bisect_refuse_journal(const bisection *state) {
    return fail(state->context, "the journal %s is damaged; delete it", state->journal_path);
}

bool bisect_open_journal(bisection *state, const char *path) {
    digest plan;
    if (!device_start(state->context) || !hash_plan(state, &plan))
        return false;
    state->journal_path = path;
    mapped_file file = {0};
    if (file_exists(path) && !file_map(state->context, path, &file))
        return false;
    state->journal = limited_json_load((const char *)file.bytes, file.size, 0, NULL);
    file_unmap(&file);
    if (file_exists(path) && !has_string(state->journal, "schema", JOURNAL_SCHEMA))
        return fail(state->context, "%s is in the way of this run's journal; move it, or choose another output", path);
    if (has_string(state->journal, "plan", plan.hex)) {
        if (!json_is_object(json_object_get(state->journal, "outcomes")))
            return bisect_refuse_journal(state);
        context_note(state->context, "resuming after %zu configurations",
                     json_object_size(json_object_get(state->journal, "outcomes")));
        return true;
    }
    json_decref(state->journal);
    state->journal = json_pack("{s:s, s:s, s:s, s:s, s:{}}", "schema", JOURNAL_SCHEMA, "plan", plan.hex, "rule",
                               state->rule.hash.hex, "target", state->target.hash.hex, "outcomes");
    return bisect_save_journal(state);
}

bool bisect_save_journal(const bisection *state) {
    char *stored = json_dumps(state->journal, JSON_COMPACT);
    bool ok = stored ? output_save(state->context, state->journal_path, stored, strlen(stored))
                     : fail_out_of_memory(state->context);
    free(stored);
    return ok;
}

static double stored_error(const json_t *stored, const char *key) {
    return json_is_number(json_object_get(stored, key)) ? snug_result_number(stored, key) : INFINITY;
}

bool bisect_recall_outcome(const bisection *state, bisect_trial *trial) {
    const json_t *stored = json_object_get(json_object_get(state->journal, "outcomes"), trial->name);
    if (stored)
        trial->outcome = (bisect_outcome){stored_error(stored, "mean"), stored_error(stored, "worst"),
                                          json_is_true(json_object_get(stored, "meets_target"))};
    return stored;
}

bool bisect_record_outcome(const bisection *state, const bisect_trial *trial) {
    json_t *stored = json_pack("{s:o, s:o, s:b}", "mean", result_real(trial->outcome.mean), "worst",
                               result_real(trial->outcome.worst), "meets_target", trial->outcome.meets_target);
    return (json_object_set_new(json_object_get(state->journal, "outcomes"), trial->name, stored) == 0 ||
            fail_out_of_memory(state->context)) &&
           bisect_save_journal(state);
}
