#include "curvature/sharing.h"

#include <stdlib.h>

typedef struct {
    size_t group;
    uint64_t weights;
} load;

static int heaviest_first(const void *a, const void *b) {
    const load *first = a, *second = b;
    return first->weights != second->weights ? (first->weights < second->weights) - (first->weights > second->weights)
                                             : (first->group > second->group) - (first->group < second->group);
}

/* Each group in turn, the heaviest first, goes to the rank that has least. */
int *group_owners(pool *memory, const model_curvature *curvature) {
    int ranks = team_size(memory->context), *owners = POOL_ARRAY(memory, int, curvature->group_count);
    load *loads = POOL_ARRAY(memory, load, curvature->group_count);
    uint64_t *carried = POOL_ARRAY(memory, uint64_t, ranks);
    if (!owners || !loads || !carried)
        return NULL;
    for (size_t i = 0; i < curvature->group_count; i++) {
        loads[i].group = i;
        for (int k = 0; k < curvature->groups[i].weight_count; k++)
            loads[i].weights += model_tensor_weights(curvature->groups[i].weights[k]);
    }
    qsort(loads, curvature->group_count, sizeof *loads, heaviest_first);
    for (const load *next = loads; ranks > 1 && next < loads + curvature->group_count; next++) {
        const curvature_group *group = &curvature->groups[next->group];
        int least = 0;
        for (int rank = 1; rank < ranks; rank++)
            least = carried[rank] < carried[least] ? rank : least;
        bool is_table = model_tensor_role(group->weights[0]->name).layer < 0 && !group->is_cut_off;
        owners[next->group] = is_table ? TEAM_EVERYONE : least;
        carried[least] += is_table ? 0 : next->weights;
    }
    return owners;
}

bool is_ours(const snug_context *context, int owner) {
    return owner == TEAM_EVERYONE || owner == team_rank(context);
}

bool groups_share_out(const model_curvature *curvature, const group_task *task) {
    snug_context *context = curvature->memory.context;
    pool memory = {.context = context};
    const int *owners = group_owners(&memory, curvature);
    bool ok = owners && (!task->orders || team_tell(context, task->orders, task->order_bytes));
    for (size_t i = 0; ok && i < curvature->group_count; i++)
        ok = MAX(owners[i], 0) != team_rank(context) ||
             task->visit(&memory, curvature, &curvature->groups[i], task->user);
    pool_free(&memory);
    return ok && team_sum(context, task->kind, task->sums, task->sum_bytes, TEAM_EVERYONE);
}

bool rows_check_shares(snug_context *context, size_t count) {
    return count >= (size_t)team_size(context) ||
           fail(context, "%d ranks need a calibration row each, and there are %zu; use fewer ranks, or raise --tokens",
                team_size(context), count);
}

token_row *rows_own_share(pool *memory, const token_row *rows, size_t count, size_t *own_count) {
    token_row *own = POOL_ARRAY(memory, token_row, count);
    *own_count = 0;
    for (size_t row = team_rank(memory->context); own && row < count; row += team_size(memory->context))
        own[(*own_count)++] = rows[row];
    return own;
}
