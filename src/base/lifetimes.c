#include "base/lifetimes.h"

#include "base/context.h"

#include <stdlib.h>
#include <string.h>

static int compare_births(const void *a, const void *b) {
    const lifetime *first = a, *second = b;
    if (first->birth != second->birth)
        return first->birth < second->birth ? -1 : 1;
    return first->offset < second->offset ? -1 : 1;
}

/* First fit, in order of birth. `alive` is kept in order of offset. */
uint64_t lifetimes_place(lifetime *lives, int count, const lifetime **alive) {
    uint64_t total = 0;
    int alive_count = 0;
    qsort(lives, count, sizeof *lives, compare_births);
    for (lifetime *life = lives; life < lives + count && life->birth <= life->death; life++) {
        int kept = 0, gap = 0;
        for (int i = 0; i < alive_count; i++)
            if (alive[i]->death >= life->birth)
                alive[kept++] = alive[i];
        uint64_t offset = 0;
        for (; gap < kept && *alive[gap]->offset - offset < life->bytes; gap++)
            offset = *alive[gap]->offset + alive[gap]->bytes;
        memmove(alive + gap + 1, alive + gap, (kept - gap) * sizeof(const lifetime *));
        alive[gap] = life;
        alive_count = kept + 1;
        *life->offset = offset;
        total = MAX(total, offset + life->bytes);
    }
    return total;
}
