/* What a bisection found, as JSON. */
#include "bisect/bisect.h"

static json_t *describe_trial(const bisection *state, const bisect_trial *trial) {
    return json_pack("{s:o, s:s, s:I, s:o, s:I, s:b, s:o, s:o, s:b}", "name", result_text(trial->name), "stage",
                     trial->stage, "restored_parameters", (json_int_t)trial->parameters, "restored_share",
                     result_real((double)trial->parameters / (double)state->weights.block_parameters), "bytes",
                     (json_int_t)trial->bytes, "within_cap", trial->within_cap, "mean",
                     result_real(trial->outcome.mean), "worst", result_real(trial->outcome.worst), "meets_target",
                     trial->outcome.meets_target);
}

static json_t *ranked_names(const char *const *names, const int *ranking, int count) {
    json_t *listed = json_array();
    for (int rank = 0; rank < count; rank++)
        json_array_append_new(listed, result_text(names[ranking[rank]]));
    return listed;
}

static json_t *ranked_groups(const bisect_space *space, const bisect_findings *found) {
    json_t *listed = json_array();
    int size = bisect_group_layers(space);
    for (int rank = 0; rank < found->groups_ranked; rank++) {
        int group = found->group_ranking[rank];
        json_array_append_new(listed, json_pack("{s:i, s:i, s:i}", "group", group, "first_layer", group * size,
                                                "last_layer", MIN((group + 1) * size, space->layer_count) - 1));
    }
    return listed;
}

bool bisect_report_search(const bisection *state, const bisect_findings *found) {
    snug_context *context = state->context;
    const bisect_space *space = &state->weights.space;
    json_t *result = state->result, *table = json_array();
    bool ok = result_set(context, result, "table", table);
    for (size_t i = 0; ok && i < found->count; i++)
        ok = result_append(context, table, describe_trial(state, &found->trials[i]));
    return ok && result_set(context, result, "error", json_string(state->choosing.of_text ? "KLD" : "|dp|")) &&
           result_set(context, result, "floor",
                      json_pack("{s:o, s:b}", "worst", result_real(found->trials[0].outcome.worst), "near_zero",
                                found->floor_near_zero)) &&
           result_set(context, result, "reproduction",
                      json_pack("{s:o, s:o, s:b}", "observed_worst", result_real(space->observed_worst), "replay_worst",
                                result_real(found->trials[1].outcome.worst), "reproduced", found->reproduced)) &&
           result_set(context, result, "ranking.kinds",
                      ranked_names(space->kinds, found->kind_ranking, found->kinds_ranked)) &&
           result_set(context, result, "ranking.groups", ranked_groups(space, found)) &&
           result_set(context, result, "ranking.bases",
                      ranked_names(space->bases, found->base_ranking, found->bases_ranked));
}

json_t *bisect_describe_choice(const bisection *state, const bisect_trial *trial) {
    const bisect_weights *weights = &state->weights;
    const bisect_space *space = &weights->space;
    json_t *described = describe_trial(state, trial), *kinds = json_array(), *layers = json_array();
    json_t *tensors = json_array();
    pool memory = {.context = state->context};
    bool *in_layer = POOL_ARRAY(&memory, bool, space->layer_count), of_kind[BISECT_MAX_KINDS] = {0};
    for (size_t i = 0; in_layer && i < weights->reference->tensor_count; i++) {
        const bisect_part *part = weights->part_of[i];
        if (!part || !bisect_restores(space, &trial->config, part))
            continue;
        json_array_append_new(tensors, result_text(weights->reference->tensors[i].name));
        of_kind[part->kind] = true;
        if (part->layer >= 0)
            in_layer[part->layer] = true;
    }
    for (int kind = 0; kind < space->kind_count; kind++)
        if (of_kind[kind])
            json_array_append_new(kinds, result_text(space->kinds[kind]));
    for (int layer = 0; in_layer && layer < space->layer_count; layer++)
        if (in_layer[layer])
            json_array_append_new(layers, json_integer(layer));
    json_t *restored =
        json_pack("{s:s, s:o, s:o, s:o, s:b}", "base", space->bases[trial->config.base], "kinds", kinds, "layers",
                  layers, "tensors", tensors, "embedding_lowered", trial->config.table_lowered);
    bool ok = json_object_update_new(described, restored) == 0 && in_layer;
    pool_free(&memory);
    return result_finish(described, ok || fail_out_of_memory(state->context));
}
