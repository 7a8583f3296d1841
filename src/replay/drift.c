#include "replay/drift.h"

#include "base/parallel.h"
#include "graph/graph.h"
#include "replay/card/card.h"
#include "replay/carry.h"

#include <math.h>
#include <stdlib.h>

enum { ORIGINAL, COPY, SIDES };

typedef struct {
    lane sides[SIDES];
    float *lack, *lengths;
} lane_pair;

struct drift {
    pool memory;
    const token_row *rows;
    size_t count;
    graph built;
    const graph_join *joins;
    int join_count;
    uint64_t slot_bytes; /* of what one side of a row carries between blocks */
    weight_cache weights[SIDES];
    /* The most in any block: both sides' weights expanded, and the copy's as stored; and a pair of lanes. */
    uint64_t weight_bytes, lane_bytes;
    uint64_t expert_bytes; /* what holding both sides' experts whole would add */

    /* From drift_start on. */
    spill carries;
    int most_lanes, block, joins_passed;
    bool original_is_ahead; /* it has left the block already */

    /* The pass under way. */
    stage part;
    const graph_join *join; /* NULL while the block is being left */
    lane_pair *lanes;
    card *cards[SIDES]; /* NULL on the CPU */
    size_t first_row;
};

static const product_needs PRODUCTS = {PRECISION_FINE, ACTIVATIONS_FLOAT, .reverses = false};

static bool count_block(drift *self, int block) {
    const graph *built = &self->built;
    pool memory = {.context = self->memory.context};
    stage alone;
    bool ok = stage_lay_out(&memory, built, block, block + 1, STAGE_TAPPED, &alone);
    if (ok) {
        streaming_bytes streaming = weights_streaming_bytes(built, alone.first_node, alone.end_node, PRODUCTS);
        uint64_t weights = SIDES * (weights_bytes(built, alone.first_node, alone.end_node, PRODUCTS) - streaming.saved);
        for (const graph_node *node = built->nodes; node < built->nodes + alone.end_node; node++)
            weights += node_is_weight_of(node, alone.first_node, alone.end_node) ? node->is.weight->bytes : 0;
        self->weight_bytes = MAX(self->weight_bytes, weights);
        self->expert_bytes = MAX(self->expert_bytes, SIDES * streaming.saved);
        /* One more for the lack, and for what the ops borrow. */
        self->lane_bytes = MAX(self->lane_bytes, (SIDES + 1) * alone.arena_bytes + SIDES * streaming.of_lane);
        self->slot_bytes = MAX(self->slot_bytes, graph_carry_bytes(built, alone.first_node));
    }
    pool_free(&memory);
    return ok;
}

drift *drift_open(snug_context *context, const model_file *model, const token_row *rows, size_t count) {
    drift *self = calloc(1, sizeof *self);
    if (!self)
        return fail_null_out_of_memory(context);
    *self = (drift){.memory = {.context = context}, .rows = rows, .count = count};
    const graph *built = &self->built;
    bool ok = graph_build(context, model, graph_padded_length(MAX(longest_of_rows(rows, count), 1)), &self->built) &&
              (self->joins = graph_find_joins(&self->memory, built, &self->join_count)) &&
              weights_start(&self->memory, model, &self->weights[ORIGINAL]) &&
              weights_start(&self->memory, model, &self->weights[COPY]);
    for (int block = 0; ok && block < built->block_count; block++)
        ok = count_block(self, block);
    if (ok)
        return self;
    drift_close(self);
    return NULL;
}

void drift_close(drift *self) {
    if (!self)
        return;
    pool_free(&self->built.memory);
    pool_free(&self->memory);
    free(self);
}

bool drift_is_join(const drift *self, const model_tensor *weight) {
    for (int i = 0; i < self->join_count; i++)
        if (self->joins[i].weight == weight)
            return true;
    return false;
}

static uint64_t carried_bytes(const drift *self) {
    return SIDES * self->slot_bytes * self->count;
}

drift_needs drift_forecast(const drift *self) {
    return (drift_needs){self->weight_bytes + self->lane_bytes, carried_bytes(self), self->built.block_count};
}

bool drift_start(drift *self, uint64_t memory, bool makes_room, const char *work_folder) {
    snug_context *context = self->memory.context;
    uint64_t spare = memory - MIN(drift_forecast(self).memory, memory);
    self->most_lanes = 1 + (int)MIN(spare / MAX(self->lane_bytes, 1), (uint64_t)parallel_workers(context) - 1);
    spare -= (self->most_lanes - 1) * self->lane_bytes;
    bool streams = self->expert_bytes > spare / 2;
    spare -= streams ? 0 : self->expert_bytes;
    int card_rows = 0;
    if (!card_count_rows(&self->built, STAGE_TAPPED, true, &card_rows))
        return false;
    for (int side = 0; side < SIDES; side++) {
        self->weights[side].streams_experts = streams;
        self->weights[side].serves_a_card = card_rows > 0;
    }
    self->block = self->joins_passed = 0;
    self->original_is_ahead = false;
    return spill_open(context, carried_bytes(self), makes_room ? 0 : spare / 2, work_folder, &self->carries);
}

static void drop_weights(drift *self) {
    const model_file *model = self->built.model;
    for (size_t i = 0; i < model->tensor_count; i++) {
        weights_substitute(&self->weights[COPY], &model->tensors[i], NULL);
        if (drift_reads(self, &model->tensors[i]))
            file_release_pages(model->tensors[i].data, model->tensors[i].bytes);
    }
    for (int side = 0; side < SIDES; side++)
        weights_free(&self->weights[side]);
}

void drift_stop(drift *self) {
    self->block = MIN(self->block, self->built.block_count - 1);
    drop_weights(self);
    spill_close(&self->carries);
}

bool drift_reads(const drift *self, const model_tensor *weight) {
    const graph_block *block = &self->built.blocks[self->block];
    for (const graph_node *node = self->built.nodes; node < self->built.nodes + self->built.count; node++)
        if (node->is.weight == weight && node_is_weight_of(node, block[0].first_node, block[1].first_node))
            return true;
    return false;
}

void drift_substitute(drift *self, const model_tensor *weight, const model_tensor *replacement) {
    weights_substitute(&self->weights[COPY], weight, replacement);
}

static bool has_another_join(const drift *self) {
    return self->joins_passed < self->join_count && self->joins[self->joins_passed].block == self->block;
}

const model_tensor *drift_next_join(drift *self) {
    return has_another_join(self) ? self->joins[self->joins_passed++].weight : NULL;
}

static bool run_nodes(const drift *self, lane *runner, int side, int first, int end) {
    const stage *whole = runner->part;
    stage stretch = *whole;
    stretch.first_node = first;
    stretch.end_node = end;
    runner->part = &stretch;
    bool shows_input = self->join && side == COPY && first <= self->join->product && self->join->product < end;
    int input = shows_input ? self->built.nodes[self->join->product].is.sources[1] : -1;
    bool ok = self->cards[side] ? card_forward_alone(self->cards[side], runner, input) : lane_forward(runner);
    runner->part = whole;
    return ok;
}

static carry_slot slot_of(drift *self, size_t row, int side) {
    return (carry_slot){&self->carries, (row * SIDES + side) * self->slot_bytes};
}

static bool run_up_to(drift *self, lane *runner, size_t row, int side, int end) {
    lane_take_row(runner, row, self->rows[row]);
    return lane_move_carry(runner, LOAD_VALUES, self->part.first_node, slot_of(self, row, side)) &&
           run_nodes(self, runner, side, self->part.first_node, end);
}

static bool is_last_block(const drift *self) {
    return self->block + 1 == self->built.block_count;
}

static bool run_on_from(drift *self, lane *runner, int side, int first) {
    return is_last_block(self) ||
           (run_nodes(self, runner, side, first, self->part.end_node) &&
            lane_move_carry(runner, SAVE_VALUES, self->part.end_node, slot_of(self, runner->row, side)));
}

static void compare_streams(const drift *self, lane_pair *pair) {
    const row_kernels *kernels = KERNELS(row_kernels, self->memory.context->cpu);
    const float *original = (const float *)lane_value(&pair->sides[ORIGINAL], self->join->sum).data;
    const float *copy = (const float *)lane_value(&pair->sides[COPY], self->join->sum).data;
    int64_t width = self->join->weight->shape[1], length = pair->sides[COPY].length;
    kernels->scale(pair->lack, original, 1 / self->join->gain, 0, length * width);
    kernels->add_scaled(pair->lack, copy, -1 / self->join->gain, length * width);
    for (int64_t t = 0; t < length; t++)
        pair->lengths[t] = sqrtf(kernels->dot(original + t * width, original + t * width, width));
}

/* After the block's last join nothing needs the original's input again, so it goes on to the end in the same pass. */
static bool measure_row(void *user, int64_t index, int worker) {
    (void)worker;
    drift *self = user;
    lane_pair *pair = &self->lanes[index];
    for (int side = 0; side < SIDES; side++)
        if (!run_up_to(self, &pair->sides[side], self->first_row + index, side, self->join->sum + 1))
            return false;
    compare_streams(self, pair);
    return has_another_join(self) || run_on_from(self, &pair->sides[ORIGINAL], ORIGINAL, self->join->sum + 1);
}

static bool advance_row(void *user, int64_t index, int worker) {
    (void)worker;
    drift *self = user;
    bool ok = true;
    for (int side = self->original_is_ahead ? COPY : ORIGINAL; ok && side < SIDES; side++) {
        lane *runner = &self->lanes[index].sides[side];
        ok = run_up_to(self, runner, self->first_row + index, side, self->part.first_node) &&
             run_on_from(self, runner, side, self->part.first_node);
    }
    return ok;
}

static bool prepare_pass(drift *self, pool *memory) {
    const graph *built = &self->built;
    stage *part = &self->part;
    self->lanes = POOL_ARRAY(memory, lane_pair, self->most_lanes);
    bool ok = self->lanes && stage_lay_out(memory, built, self->block, self->block + 1, STAGE_TAPPED, part);
    for (int side = 0; ok && side < SIDES; side++) {
        ok = weights_load(&self->weights[side], built, part->first_node, part->end_node, PRODUCTS, false);
        for (int i = 0; ok && i < self->most_lanes; i++)
            self->lanes[i].sides[side] = (lane){memory->context,
                                                &self->weights[side],
                                                ACTIVATIONS_FLOAT,
                                                true,
                                                part,
                                                i,
                                                pool_alloc(memory, part->arena_bytes, 1),
                                                .tokens = POOL_ARRAY(memory, int32_t, built->row_length)};
        if (ok && self->weights[side].serves_a_card)
            ok = (self->cards[side] = card_open(memory, &self->lanes->sides[side], 1, 1, NULL));
    }
    for (int i = 0; ok && self->join && i < self->most_lanes; i++) {
        self->lanes[i].lack = POOL_ARRAY(memory, float, built->row_length * self->join->weight->shape[1]);
        self->lanes[i].lengths = POOL_ARRAY(memory, float, built->row_length);
    }
    return ok && !memory->failed;
}

static bool show_row(const drift *self, lane_pair *pair, drift_observer *observe, void *user) {
    lane *copy = &pair->sides[COPY];
    float *inputs = (float *)lane_call(copy, self->join->product).in[1].data;
    return observe(user, &(drift_tap){copy->row, copy->length, inputs, pair->lack, pair->lengths});
}

static bool run_pass(drift *self, drift_observer *observe, void *user) {
    pool memory = {.context = self->memory.context};
    bool ok = prepare_pass(self, &memory);
    for (self->first_row = 0; ok && self->first_row < self->count; self->first_row += self->most_lanes) {
        int wave = (int)MIN((size_t)self->most_lanes, self->count - self->first_row);
        ok = parallel_for(memory.context, wave, observe ? measure_row : advance_row, self);
        for (int i = 0; ok && observe && i < wave; i++)
            ok = show_row(self, &self->lanes[i], observe, user);
    }
    for (int i = 0; self->lanes && i < self->most_lanes; i++)
        for (int side = 0; side < SIDES; side++)
            workspace_free(&self->lanes[i].sides[side].space);
    for (int side = 0; side < SIDES; side++) {
        card_close(self->cards[side]);
        self->cards[side] = NULL;
    }
    pool_free(&memory);
    return ok;
}

bool drift_measure(drift *self, drift_observer *observe, void *user) {
    self->join = &self->joins[self->joins_passed - 1];
    self->original_is_ahead = !has_another_join(self);
    return run_pass(self, observe, user);
}

bool drift_leave_block(drift *self) {
    self->join = NULL;
    bool ok = is_last_block(self) || run_pass(self, NULL, NULL);
    drop_weights(self);
    self->block++;
    self->original_is_ahead = false;
    return ok;
}
