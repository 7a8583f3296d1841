#include "graph/schedule.h"

#include "base/parallel.h"
#include "base/size.h"

typedef struct {
    uint64_t shared; /* weights, and what the observer holds */
    uint64_t arena;
} block_cost;

static bool cost_block(const sweep_request *request, int block, const schedule *plan, block_cost *cost) {
    const graph *built = request->built;
    const observer *watch = request->job->watch;
    pool temporary = {.context = request->context};
    stage alone;
    bool ok = stage_lay_out(&temporary, built, block, block + 1, plan->mode, &alone);
    if (ok)
        *cost = (block_cost){weights_bytes(built, alone.first_node, alone.end_node, plan->narrows), alone.arena_bytes};
    for (int i = 0; ok && watch && watch->bytes && i < built->site_count; i++)
        if (built->sites[i].block == block)
            cost->shared += watch->bytes(watch->user, &request->public_sites[i].site);
    pool_free(&temporary);
    return ok;
}

/* Going backwards keeps every block's activations; going forwards reuses one block's. */
static block_cost joined(block_cost a, block_cost b, stage_mode mode) {
    return (block_cost){a.shared + b.shared, mode == STAGE_REVERSE ? a.arena + b.arena : MAX(a.arena, b.arena)};
}

static int first_block_to_run(const sweep_request *request) {
    int block = 0;
    while (request->trail_is_full && block + 1 < request->built->block_count &&
           request->built->blocks[block + 1].layer <= request->job->first_layer)
        block++;
    return block;
}

/* Stages grow from the end, because the last one is the only one that a reverse sweep need not run twice. */
static void group_blocks(const sweep_request *request, const block_cost *costs, uint64_t budget, schedule *out) {
    bool singly = out->mode == STAGE_TAPPED || (request->trail && !request->trail_is_full);
    int first = first_block_to_run(request), count = request->built->block_count, *start = out->starts + count;
    *start = count;
    for (int end = count; end > first; end = *start) {
        int block = end - 1;
        for (block_cost total = costs[block]; block > first && !singly; block--) {
            total = joined(total, costs[block - 1], out->mode);
            if (total.shared + out->lanes * total.arena > budget)
                break;
        }
        *--start = block;
        out->stage_count++;
    }
    out->starts = start;
}

bool schedule_make(pool *memory, const sweep_request *request, schedule *out) {
    const graph *built = request->built;
    const replay_job *job = request->job;
    uint64_t allowed = request->settings.memory, budget = allowed - allowed / 8, largest = 0;
    *out = (schedule){.starts = POOL_ARRAY(memory, int, built->block_count + 1), .carry_allowance = allowed / 8};
    out->mode = job->seed ? STAGE_REVERSE : job->watch ? STAGE_TAPPED : STAGE_FORWARD;
    out->narrows = job->approximate && dense_has_bf16(request->context);
    out->lanes = (int)MIN((size_t)parallel_workers(request->context), request->count);
    block_cost *costs = POOL_ARRAY(memory, block_cost, built->block_count);
    if (!out->starts || !costs)
        return false;
    for (int block = 0; block < built->block_count; block++) {
        block_cost *cost = &costs[block];
        if (!cost_block(request, block, out, cost))
            return false;
        if (cost->shared + cost->arena > budget)
            return fail(
                request->context,
                "one block of this model needs %s, but only %s may be used for it; raise --memory or shorten the rows",
                size_describe(cost->shared + cost->arena).text, size_describe(budget).text);
        out->lanes = (int)MIN((uint64_t)out->lanes, (budget - cost->shared) / MAX(cost->arena, 1));
        largest = MAX(largest, cost->shared + out->lanes * cost->arena);
    }
    out->weights_all_fit = out->mode != STAGE_REVERSE && weights_bytes(built, 0, built->count, out->narrows) + largest <= budget;
    group_blocks(request, costs, budget, out);
    return true;
}
