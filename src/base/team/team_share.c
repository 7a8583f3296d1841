/* Who does what follows from the items and the number of ranks alone, so ranks agree on it without a word. */
#include "base/size.h"
#include "base/team.h"

#include <stdlib.h>

bool team_takes(const snug_context *context, int64_t item) {
    return item == TEAM_EVERYONE || item % team_size(context) == team_rank(context);
}

size_t team_place_among_all(const snug_context *context, size_t own) {
    return own * team_size(context) + team_rank(context);
}

int64_t team_even_share(const snug_context *context, int64_t count) {
    return divide_up(count, team_size(context));
}

static int heaviest_first(const void *a, const void *b, void *weights) {
    size_t i = *(const size_t *)a, j = *(const size_t *)b;
    uint64_t first = ((const uint64_t *)weights)[i], second = ((const uint64_t *)weights)[j];
    return first != second ? (first < second) - (first > second) : (i > j) - (i < j);
}

/* Each item in turn, the heaviest first, goes to the rank that has least. */
int *team_deal(pool *memory, const uint64_t *weights, size_t count) {
    int ranks = team_size(memory->context), *owners = POOL_ARRAY(memory, int, count);
    size_t *order = POOL_ARRAY(memory, size_t, count);
    uint64_t *carried = POOL_ARRAY(memory, uint64_t, ranks);
    if (!owners || !order || !carried)
        return NULL;
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, heaviest_first, (void *)weights);
    for (const size_t *item = order; item < order + count; item++) {
        for (int rank = 1; rank < ranks; rank++)
            owners[*item] = carried[rank] < carried[owners[*item]] ? rank : owners[*item];
        carried[owners[*item]] += weights[*item];
    }
    return owners;
}

bool team_take_turns(snug_context *context, bool (*task)(void *user), void *user) {
    for (int rank = 0; rank < team_size(context); rank++)
        if ((team_takes(context, rank) && !task(user)) || !team_meet(context))
            return false;
    return true;
}
