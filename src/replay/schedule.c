#include "replay/traversal.h"

#include "base/parallel.h"
#include "base/size.h"
#include "format/model_layout.h"
#include "os/host.h"
#include "replay/card/card.h"
#include "replay/carry.h"

/* Where most blocks must run twice anyway, short stages cost no time and keep the checkpoints small. */
enum { MANY_STAGES = 4 };
static const uint64_t SHORT_STAGE_BYTES = UINT64_C(3) << 30;

typedef struct {
    uint64_t shared; /* weights, and what the observer holds */
    uint64_t arena;
    uint64_t observed;
    uint64_t on_device;
    uint64_t scratch, first_scratch; /* of a lane; of the first, which has all threads when it runs alone */
    uint64_t stored;
    streaming_bytes streaming;
} block_cost;

static bool cost_block(const traversal_request *request, int block, const schedule *plan, block_cost *cost) {
    const graph *built = request->built;
    const observer *watch = request->job->watch;
    pool temporary = {.context = request->context};
    stage alone;
    bool ok = stage_lay_out(&temporary, built, block, block + 1, plan->mode, &alone);
    if (ok)
        *cost = (block_cost){
            weights_bytes(built, alone.first_node, alone.end_node, plan->products),
            alone.arena_bytes,
            0,
            weights_device_bytes(request->weights, built, alone.first_node, alone.end_node, plan->products),
            graph_scratch_bytes(built, plan->mode == STAGE_REVERSE, 1),
            graph_scratch_bytes(built, plan->mode == STAGE_REVERSE, parallel_workers(request->context)),
            .streaming = weights_streaming_bytes(built, alone.first_node, alone.end_node, plan->products)};
    for (int i = 0; ok && watch && watch->bytes && i < built->site_count; i++) {
        const tap_site *site = &request->public_sites[i].site;
        if (built->sites[i].block != block)
            continue;
        uint64_t bytes = watch->bytes(watch->user, site);
        cost->observed += bytes;
        cost->stored += request->job->stored_bytes ? request->job->stored_bytes(watch->user, site) : 0;
        cost->on_device += plan->mode == STAGE_REVERSE ? bytes : 0;
        /* The seed multiplies by the head. */
        if (site->use == USE_HEAD && plan->mode == STAGE_REVERSE)
            cost->on_device += device_weight_bytes(
                request->context, (device_weight){site->weights[0], 1, request->job->precision != PRECISION_FULL});
    }
    cost->shared += cost->observed;
    pool_free(&temporary);
    return ok;
}

/* Going backwards keeps every block's activations; going forwards reuses one block's. */
static block_cost joined(block_cost a, block_cost b, stage_mode mode) {
    return (block_cost){a.shared + b.shared,          mode == STAGE_REVERSE ? a.arena + b.arena : MAX(a.arena, b.arena),
                        a.observed + b.observed,      a.on_device + b.on_device,
                        MAX(a.scratch, b.scratch),    MAX(a.first_scratch, b.first_scratch),
                        .stored = a.stored + b.stored};
}

static block_cost streamed(block_cost cost) {
    cost.shared -= cost.streaming.saved;
    cost.scratch += cost.streaming.of_lane;
    cost.first_scratch += cost.streaming.of_lane;
    return cost;
}

static int first_block_to_run(const traversal_request *request) {
    int block = 0;
    while (request->trail_is_full && block + 1 < request->built->block_count &&
           request->built->blocks[block + 1].layer <= request->job->first_layer)
        block++;
    return block;
}

static uint64_t bytes_with(const traversal_request *request, block_cost cost, int lanes) {
    return cost.shared + lanes * (cost.arena + request->job->lane_bytes) + cost.first_scratch +
           (lanes - 1) * cost.scratch;
}

static int lanes_within(const traversal_request *request, block_cost cost, uint64_t budget, int lanes) {
    while (lanes > 0 && bytes_with(request, cost, lanes) > budget)
        lanes--;
    return lanes;
}

static block_cost stage_cost(const block_cost *costs, int first, int end, stage_mode mode) {
    block_cost total = {0};
    for (int block = first; block < end; block++)
        total = joined(total, costs[block], mode);
    return total;
}

/* Stages grow from the end, because the last one is the only one that a reverse traversal need not run twice. */
static void group_blocks(const traversal_request *request, const block_cost *costs, uint64_t budget,
                         uint64_t most_observed, schedule *out) {
    bool singly = out->mode == STAGE_TAPPED || (request->trail && !request->trail_is_full);
    int first = first_block_to_run(request), count = request->built->block_count, *start = out->starts + count;
    *start = count;
    out->stage_count = 0;
    for (int end = count; end > first; end = *start) {
        int block = end - 1;
        for (block_cost total = costs[block]; block > first && !singly; block--) {
            total = joined(total, costs[block - 1], out->mode);
            if (bytes_with(request, total, out->lanes) > budget || total.observed > most_observed ||
                (out->card_rows && !card_has_room(request->context, total.arena * out->card_rows, total.on_device)))
                break;
        }
        *--start = block;
        out->stage_count++;
    }
    memmove(out->starts, start, (out->stage_count + 1) * sizeof *start);
}

/* Without a cap, the budget is a share of what happens to be free, and a little more is no harm. */
static bool take_saved_stages(const traversal_request *request, const block_cost *costs, uint64_t budget,
                              schedule *out) {
    const replay_place *from = &request->job->keeper->from;
    int count = from->stage_count, blocks = request->built->block_count, lanes = out->lanes;
    if (count < 1 || count > blocks || from->starts[0] != 0 || from->starts[count] != blocks || from->step < 0 ||
        from->step > 2 * count - 2 || from->rows_done < 0 || (size_t)from->rows_done > request->count)
        return false;
    for (int i = 0; i < count; i++)
        if (from->starts[i] >= from->starts[i + 1])
            return false;
    budget += request->context->settings.memory ? 0 : budget / 5;
    for (int i = 0; i < count; i++)
        lanes =
            lanes_within(request, stage_cost(costs, from->starts[i], from->starts[i + 1], out->mode), budget, lanes);
    if (lanes == 0)
        return false;
    out->lanes = lanes;
    out->stage_count = count;
    memcpy(out->starts, from->starts, (count + 1) * sizeof *out->starts);
    return true;
}

static void sum_needs(const traversal_request *request, const block_cost *costs, schedule *out) {
    const graph *built = request->built;
    replay_needs *needs = &out->needs;
    for (int i = 0; i < out->stage_count; i++) {
        block_cost cost = stage_cost(costs, out->starts[i], out->starts[i + 1], out->mode);
        needs->memory = MAX(needs->memory, bytes_with(request, cost, out->lanes));
        needs->observer_bytes = MAX(needs->observer_bytes, cost.observed);
        needs->stored_bytes = MAX(needs->stored_bytes, cost.stored);
        if (i > 0)
            out->slot_bytes = MAX(out->slot_bytes, carry_slot_bytes(built, built->blocks[out->starts[i]].first_node,
                                                                    request->job->narrows_carries));
    }
    bool reverses = out->mode == STAGE_REVERSE;
    out->row_bytes = out->slot_bytes * (reverses ? out->stage_count + 1 : 1);
    uint64_t carried = out->row_bytes * request->count;
    *(carried > out->carry_allowance ? &needs->spilled_bytes : &needs->memory) += carried;
    needs->repeated = reverses ? (double)out->starts[out->stage_count - 1] / built->block_count : 0;
}

/* Callers give a replay a third or more of each further byte. */
static bool refuse_block(snug_context *context, uint64_t needed, uint64_t allowed) {
    double in_proportion = (double)context->memory * (double)needed / (double)MAX(allowed, 1);
    return host_refuse_cap(context, "one block of this model, on rows of this length,",
                           (uint64_t)MIN(in_proportion, (double)(context->memory + 3 * (needed - allowed))));
}

/* Sets the mode. `least` is what the largest block takes with one row. */
static block_cost *cost_blocks(pool *memory, const traversal_request *request, schedule *plan, uint64_t *least) {
    const replay_job *job = request->job;
    plan->mode = job->seed ? STAGE_REVERSE : job->watch ? STAGE_TAPPED : STAGE_FORWARD;
    plan->products = (product_needs){job->precision, request->settings.activations, plan->mode == STAGE_REVERSE,
                                     request->weights->model->runtime};
    block_cost *costs = POOL_ARRAY(memory, block_cost, request->built->block_count);
    *least = 0;
    for (int block = 0; costs && block < request->built->block_count; block++) {
        if (!cost_block(request, block, plan, &costs[block]))
            return NULL;
        *least = MAX(*least, bytes_with(request, streamed(costs[block]), 1));
    }
    return costs;
}

/* Experts are held whole only where that takes at most half of the memory, and leaves most lanes theirs. */
static bool should_stream(const traversal_request *request, const block_cost *costs, uint64_t budget, int lanes) {
    for (const block_cost *cost = costs; cost < costs + request->built->block_count; cost++)
        if (cost->streaming.saved > budget / 2 ||
            2 * lanes_within(request, *cost, budget, lanes) < lanes_within(request, streamed(*cost), budget, lanes))
            return true;
    return false;
}

bool schedule_make(pool *memory, const traversal_request *request, schedule *out) {
    const graph *built = request->built;
    const replay_job *job = request->job;
    uint64_t allowed = job->memory ? job->memory : request->settings.memory, least = 0, largest = 0;
    *out = (schedule){.starts = POOL_ARRAY(memory, int, built->block_count + 1),
                      .lanes = (int)MIN((size_t)parallel_workers(request->context), request->count)};
    block_cost *costs = cost_blocks(memory, request, out, &least);
    if (!out->starts || !costs || !card_count_rows(built, out->mode, job->precision != PRECISION_FULL, &out->card_rows))
        return false;
    if (job->keeper && built->block_count > REPLAY_MAX_STAGES)
        return fail(request->context, "this model has more than %d layers", REPLAY_MAX_STAGES);
    out->needs.least_memory = least;
    allowed = request->takes_least ? MAX(allowed, least) : allowed;
    if (least > allowed)
        return refuse_block(request->context, least, allowed);
    out->carry_allowance = job->keeper || job->makes_room ? 0 : MIN(allowed / 8, allowed - least);
    uint64_t budget = allowed - out->carry_allowance;
    out->needs.streams_experts = should_stream(request, costs, budget, out->lanes);
    for (int block = 0; block < built->block_count; block++) {
        if (out->needs.streams_experts)
            costs[block] = streamed(costs[block]);
        out->lanes = lanes_within(request, costs[block], budget, out->lanes);
        largest = MAX(largest, bytes_with(request, costs[block], out->lanes));
    }
    out->weights_all_fit =
        out->mode != STAGE_REVERSE && weights_bytes(built, 0, built->count, out->products) + largest <= budget;
    group_blocks(request, costs, budget, UINT64_MAX, out);
    if (job->makes_room || (job->keeper && out->stage_count >= MANY_STAGES))
        group_blocks(request, costs, budget, SHORT_STAGE_BYTES, out);
    out->resumes = job->keeper && take_saved_stages(request, costs, budget, out);
    sum_needs(request, costs, out);
    return true;
}

bool replay_least_memory(snug_context *context, const model_file *model, const replay_job *job, uint64_t *bytes) {
    int64_t length =
        graph_padded_length(MAX(longest_of_rows(job->rows, job->count), MAX(model_longest_compression(model), 1)));
    graph built;
    weight_cache weights;
    bool ok = graph_build(context, model, length, &built) && weights_start(&built.memory, model, &weights);
    traversal_request request = {context, .weights = &weights, .built = &built, .public_sites = built.sites,
                                 .job = job};
    ok = ok && cost_blocks(&built.memory, &request, &(schedule){0}, bytes);
    if (ok) {
        *bytes = MAX(*bytes, graph_capture_bytes(&built, length)) + graph_constant_bytes(&built);
        *bytes += idle_graph_bytes(*bytes + *bytes / 15);
    }
    pool_free(&built.memory);
    host_trim_memory();
    return ok;
}
