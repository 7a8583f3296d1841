#include "curvature/sharing.h"

token_row *rows_of_length(pool *memory, size_t count, int64_t length) {
    token_row *rows = POOL_ARRAY(memory, token_row, count);
    for (size_t i = 0; rows && i < count; i++)
        rows[i].length = length;
    return rows;
}

token_row *rows_share_out(pool *memory, const token_row *rows, size_t count, size_t *own_count) {
    snug_context *context = memory->context;
    if (count < (size_t)team_size(context))
        return fail_null(context,
                         "%d ranks need a calibration row each, and there are %zu; use fewer ranks, or raise --tokens",
                         team_size(context), count);
    token_row *own = POOL_ARRAY(memory, token_row, count);
    *own_count = 0;
    for (size_t row = 0; own && row < count; row++)
        if (team_takes(context, (int64_t)row))
            own[(*own_count)++] = rows[row];
    return own;
}

static bool is_table(const curvature_group *group) {
    return model_tensor_role(group->weights[0]->name).layer < 0 && !group->is_cut_off;
}

int *group_owners(pool *memory, const model_curvature *curvature) {
    uint64_t *weights = POOL_ARRAY(memory, uint64_t, curvature->group_count);
    for (size_t i = 0; weights && i < curvature->group_count; i++)
        for (int k = 0; !is_table(&curvature->groups[i]) && k < curvature->groups[i].weight_count; k++)
            weights[i] += model_tensor_weights(curvature->groups[i].weights[k]);
    int *owners = weights ? team_deal(memory, weights, curvature->group_count) : NULL;
    for (size_t i = 0; owners && i < curvature->group_count; i++)
        owners[i] = is_table(&curvature->groups[i]) ? TEAM_EVERYONE : owners[i];
    return owners;
}

int *site_owners(pool *memory, const model_curvature *curvature, int site_count) {
    const int *of_groups = group_owners(memory, curvature);
    int *owners = of_groups ? POOL_ARRAY(memory, int, site_count) : NULL;
    for (size_t i = 0; owners && i < curvature->group_count; i++) {
        int sites[] = {curvature->groups[i].site, curvature->groups[i].lookup_site};
        for (int k = 0; k < 2 && sites[k] >= 0; k++)
            owners[sites[k]] = of_groups[i];
    }
    return owners;
}

bool groups_share_out(const model_curvature *curvature, group_task *task, void *user, team_number kind, void *sums,
                      uint64_t sum_bytes) {
    snug_context *context = curvature->memory.context;
    pool memory = {.context = context};
    const int *owners = group_owners(&memory, curvature);
    bool ok = owners;
    for (size_t i = 0; ok && i < curvature->group_count; i++)
        ok = !team_takes(context, MAX(owners[i], 0)) || task(&memory, curvature, &curvature->groups[i], user);
    pool_free(&memory);
    return ok && team_sum(context, kind, sums, sum_bytes, TEAM_EVERYONE);
}
