#include "replay/lane.h"

#include "graph/ops/ops.h"
#include "replay/carry.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* What the op under way sees of a value. */
static view strip_of(const lane *self, int index) {
    const graph_node *root = &self->part->built->nodes[self->part->built->nodes[index].root];
    view part = lane_value(self, index);
    if (!self->strip_tokens || root->is.weight)
        return part;
    part.data += root->stays_in_chain ? 0 : self->strip_first * part.nb[1];
    part.ne[1] = self->strip_tokens;
    part.nb[2] = part.nb[3] = part.ne[1] * part.nb[1];
    return part;
}

op_call lane_call(lane *self, int index) {
    const graph_node *nodes = self->part->built->nodes, *node = &nodes[index];
    op_call call = {self->context,
                    KERNELS(row_kernels, self->context->cpu),
                    &self->space,
                    &node->is.tensor,
                    .out = strip_of(self, index),
                    .out_gradient = lane_gradient(self, index)};
    for (int slot = 0; slot < GGML_MAX_SRC; slot++) {
        if (node->is.sources[slot] >= 0) {
            call.in[slot] = strip_of(self, node->is.sources[slot]);
            call.in_gradient[slot] = lane_gradient(self, node->is.sources[slot]);
        }
    }
    if (node->use) {
        const weight_slot *slot = weights_slot(self->weights, nodes[node->is.sources[0]].is.weight);
        const model_tensor *weight = slot->source;
        call.table = node->use == USE_LOOKUP || slot->is_streamed ? weight : NULL;
        call.table_is_mapped = !slot->is_borrowed;
        call.activation_block = self->activations == ACTIVATIONS_Q8
                                    ? runtime_activation_block(self->weights->model->runtime, weight->type.id)
                                    : 0;
        call.weight = slot->expanded.rows == call.in[0].ne[1] ? &slot->expanded : NULL;
    }
    return call;
}

void lane_take_row(lane *self, size_t number, token_row row) {
    self->row = number;
    self->length = row.length;
    for (int64_t i = 0; i < self->part->built->row_length; i++)
        self->tokens[i] = row.tokens[MIN(i, row.length - 1)];
}

bool lane_compute(lane *self, int index) {
    const graph *built = self->part->built;
    /* The table of rotations is known by where its positions lie, which proves nothing about positions in the arena. */
    const captured_node *node = &built->nodes[index].is;
    if ((node->tensor.op == GGML_OP_ROPE || node->tensor.op == GGML_OP_ROPE_BACK) &&
        node_lives_in_arena(&built->nodes[graph_touched_root(built, index, 1)]))
        self->space.rope_key.positions = NULL;
    op_call call = lane_call(self, index);
    bool ok = context_running(self->context) && built->nodes[index].rule.forward(&call);
    if (built->nodes[index].use == USE_LOOKUP && call.table_is_mapped)
        file_release_pages(call.table->data, call.table->bytes);
    return ok;
}

static bool step_forward(lane *self, int index) {
    const graph *built = self->part->built;
    for (int slot = 0; slot <= GGML_MAX_SRC; slot++) {
        int root = graph_touched_root(built, index, slot);
        if (root >= 0 && built->nodes[root].is.kind == NODE_STATE && built->nodes[root].first_touch == index)
            memset(self->arena + self->part->value_at[root], 0, node_bytes(&built->nodes[root]));
    }
    if (!lane_compute(self, index))
        return false;
    op_call call = lane_call(self, index);
    return built->nodes[index].use != USE_PRODUCT || lane_watch_product(self, index, &call, NULL);
}

static bool step_through(lane *self, int first, int end, node_step *step) {
    for (int i = first; i < end; i++)
        if (self->part->built->nodes[i].runs && !step(self, i))
            return false;
    return true;
}

static bool step_in_strips(lane *self, int first, int end, node_step *step) {
    int64_t length = self->part->built->row_length;
    bool ok = true;
    for (; ok && self->strip_first < length; self->strip_first += STRIP_TOKENS) {
        self->strip_tokens = MIN(STRIP_TOKENS, length - self->strip_first);
        ok = step_through(self, first, end, step);
    }
    self->strip_first = self->strip_tokens = 0;
    return ok;
}

bool lane_walk(lane *self, node_step *step, node_step *cross) {
    self->space.rope_key.positions = NULL;
    for (int i = self->part->first_node, end; i < self->part->end_node; i = end) {
        const graph_node *node = &self->part->built->nodes[i];
        bool in_strips = stage_takes_strips(self->part, node);
        end = in_strips ? node->chain_end : i + 1;
        if (!(in_strips ? step_in_strips : step_through)(self, i, end, step) || !cross(self, end))
            return false;
    }
    return true;
}

static bool round_values(lane *self, int boundary) {
    lane_round_carry(self, boundary, lane_value);
    return true;
}

bool lane_forward(lane *self) {
    return lane_walk(self, step_forward, round_values);
}

bool lane_reverse(lane *self) {
    const graph *built = self->part->built;
    for (int i = self->part->end_node - 1; i >= self->part->first_node; i--) {
        for (int slot = 0; built->nodes[i].runs && slot <= GGML_MAX_SRC; slot++) {
            int root = graph_touched_root(built, i, slot);
            if (root >= 0 && built->nodes[root].has_gradient && built->nodes[root].last_touch == i)
                memset(self->arena + self->part->gradient_at[root], 0, node_bytes(&built->nodes[root]));
        }
        if (built->nodes[i].reverses) {
            op_call call = lane_call(self, i);
            if (!context_running(self->context) || !built->nodes[i].rule.reverse(&call))
                return false;
        }
        lane_round_carry(self, i, lane_gradient);
    }
    return true;
}

/* The first row with a NaN or an infinity, or -1. Masks hold minus infinity by design. */
static int64_t first_bad_row(const view *v, bool may_be_mask) {
    for (int64_t row = 0; v->data && v->type == GGML_TYPE_F32 && row < view_rows(v); row++) {
        float *values = view_row_like(v, v, row);
        for (int64_t i = 0; i < v->ne[0]; i++) {
            float value = *view_element(v, values, i);
            if (!isfinite(value) && !(may_be_mask && value < 0))
                return row;
        }
    }
    return -1;
}

bool lane_ends_finite(const lane *self) {
    const stage *part = self->part;
    for (int i = 0; i < part->end_node; i++) {
        if (!node_crosses(&part->built->nodes[i], part->end_node))
            continue;
        view carried = lane_value(self, i);
        if (first_bad_row(&carried, part->end_node < part->built->count) >= 0)
            return false;
    }
    return true;
}

static const char *latest_weight(const stage *part, int index) {
    for (int i = index; i >= part->first_node; i--) {
        for (int slot = GGML_MAX_SRC - 1; part->built->nodes[i].runs && slot >= 0; slot--) {
            int root = graph_touched_root(part->built, i, slot);
            if (root >= 0 && part->built->nodes[root].is.weight)
                return part->built->nodes[root].is.weight->name;
        }
    }
    return "the model's input";
}

/* DeepSeek V4 pads scores with minus infinity, by a scaling's bias, and then moves them about. */
static bool may_pass_minus_infinity(const graph_node *node) {
    enum ggml_op op = node->is.tensor.op;
    return !node->has_gradient || op == GGML_OP_CONCAT || op == GGML_OP_GET_ROWS || op == GGML_OP_CONT ||
           (op == GGML_OP_SCALE && isinf(op_parameter(&(op_call){.tensor = &node->is.tensor}, 1)));
}

static bool step_and_check(lane *self, int index) {
    const graph *built = self->part->built;
    if (!step_forward(self, index))
        return false;
    view out = strip_of(self, index);
    int64_t bad = first_bad_row(&out, may_pass_minus_infinity(&built->nodes[index]));
    if (bad < 0)
        return true;
    bool tokens_first = self->strip_tokens || out.ne[1] == built->row_length;
    row_number number;
    return fail_as(self->context, ERROR_NOT_FINITE,
                   "a NaN or an infinity arises in %s, after tensor %s, at row %s, position %" PRId64,
                   built->nodes[index].is.tensor.name, latest_weight(self->part, index), lane_row_name(self, &number),
                   (tokens_first ? self->strip_first + bad : bad / out.ne[1]) % built->row_length);
}

bool lane_explain_overflow(lane *self) {
    row_number number;
    return lane_walk(self, step_and_check, round_values) &&
           fail_as(self->context, ERROR_NOT_FINITE, "the hidden states of row %s are not finite",
                   lane_row_name(self, &number));
}
