#include "replay/stage.h"

#include "base/lifetimes.h"
#include "graph/ops/ops.h"

#include <limits.h>

/* Time runs over the nodes forwards, then over them again backwards. */
typedef struct {
    lifetime *values, *gradients; /* by root */
} lifetimes;

static void keep_alive(lifetime *life, int time) {
    life->birth = MIN(life->birth, time);
    life->death = MAX(life->death, time);
}

static void trace_node(const stage *part, int index, lifetimes all) {
    const graph *built = part->built;
    const graph_node *node = &built->nodes[index];
    int backwards = 2 * part->end_node - index;
    for (int slot = 0; slot <= GGML_MAX_SRC; slot++) {
        int root = graph_touched_root(built, index, slot);
        if (root < 0 || !node_lives_in_arena(&built->nodes[root]))
            continue;
        keep_alive(&all.values[root], index);
        if (stage_takes_strips(part, node) && built->nodes[root].stays_in_chain) {
            all.values[root].bytes = STRIP_TOKENS * built->nodes[root].is.tensor.nb[1];
        } else if (stage_takes_strips(part, node)) {
            keep_alive(&all.values[root], node->chain_first);
            keep_alive(&all.values[root], node->chain_end - 1);
        }
        if (part->mode != STAGE_FORWARD && node->use && slot != GGML_MAX_SRC)
            keep_alive(&all.values[root], INT_MAX);
        if (part->mode != STAGE_REVERSE)
            continue;
        bool is_index = built->nodes[root].is.tensor.type != GGML_TYPE_F32;
        bool is_read = slot == GGML_MAX_SRC ? node->rule.reverse_reads_out : node->rule.reverse_reads_in || is_index;
        if (node->reverses && is_read)
            keep_alive(&all.values[root], backwards);
        if (built->nodes[root].has_gradient)
            keep_alive(&all.gradients[root], backwards);
        if (built->nodes[root].has_gradient && node->use && slot == GGML_MAX_SRC)
            keep_alive(&all.gradients[root], INT_MAX);
    }
}

static void trace_carries(const stage *part, int root, lifetimes all) {
    const graph_node *node = &part->built->nodes[root];
    bool reverses = part->mode == STAGE_REVERSE && node->has_gradient;
    if (node_crosses(node, part->first_node)) {
        keep_alive(&all.values[root], -1);
        if (reverses)
            keep_alive(&all.gradients[root], INT_MAX);
    }
    if (node_crosses(node, part->end_node)) {
        keep_alive(&all.values[root], INT_MAX);
        if (reverses)
            keep_alive(&all.gradients[root], part->end_node);
    }
}

bool stage_lay_out(pool *memory, const graph *built, int first_block, int end_block, stage_mode mode, stage *out) {
    pool temporary = {.context = memory->context};
    int count = built->count;
    uint64_t *offsets = POOL_ARRAY(memory, uint64_t, 2 * count);
    lifetime *lives = POOL_ARRAY(&temporary, lifetime, 2 * count);
    const lifetime **alive = POOL_ARRAY(&temporary, const lifetime *, 2 * count);
    bool ok = offsets && lives && alive;
    if (ok) {
        *out = (stage){built,
                       mode,
                       first_block,
                       end_block,
                       built->blocks[first_block].first_node,
                       built->blocks[end_block].first_node,
                       offsets,
                       offsets + count,
                       0};
        lifetimes all = {lives, lives + count};
        for (int i = 0; i < 2 * count; i++)
            lives[i] = (lifetime){INT_MAX, -2, node_bytes(&built->nodes[i % count]), &offsets[i]};
        for (int i = 0; i < out->end_node; i++) {
            trace_carries(out, i, all);
            if (i >= out->first_node && built->nodes[i].runs)
                trace_node(out, i, all);
        }
        out->arena_bytes = lifetimes_place(lives, 2 * count, alive);
    }
    pool_free(&temporary);
    return ok;
}
