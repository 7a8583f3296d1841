#include "curvature/ownership.h"

#include "base/team.h"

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
int *group_owners(pool *memory, const curvature *source) {
    int ranks = team_size(memory->context), *owners = POOL_ARRAY(memory, int, source->group_count);
    load *loads = POOL_ARRAY(memory, load, source->group_count);
    uint64_t *carried = POOL_ARRAY(memory, uint64_t, ranks);
    if (!owners || !loads || !carried)
        return NULL;
    for (size_t i = 0; i < source->group_count; i++) {
        loads[i].group = i;
        for (int k = 0; k < source->groups[i].weight_count; k++)
            loads[i].weights += model_tensor_weights(source->groups[i].weights[k]);
    }
    qsort(loads, source->group_count, sizeof *loads, heaviest_first);
    for (const load *next = loads; ranks > 1 && next < loads + source->group_count; next++) {
        const curvature_group *group = &source->groups[next->group];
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
