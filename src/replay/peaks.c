/* What a lane records of its products with weights: the routes, and the largest values that go in and come out. */
#include "base/random.h"
#include "replay/lane.h"

#include <inttypes.h>
#include <stdio.h>

/* A product's tokens lie along its second axis, or else along the last. */
static int64_t token_of(const lane *self, const op_call *call, const view *vectors, int64_t row) {
    if (self->strip_tokens)
        return self->strip_first + row;
    int64_t padded = self->part->built->row_length;
    return call->tensor->op == GGML_OP_MUL_MAT && vectors->ne[1] == padded ? row % padded
                                                                           : row * padded / view_rows(vectors);
}

static activation_peaks peaks_of(const op_call *call, const view *vectors, int64_t row) {
    activation_peaks peaks = {0};
    call->kernels->raise_peaks(&peaks, view_row_like(vectors, vectors, row), vectors->ne[0]);
    return peaks;
}

static float output_peak(const lane *self, const op_call *call, const noted_peaks *noted) {
    float largest = 0;
    for (int64_t row = 0; row < view_rows(&call->out); row++) {
        if (token_of(self, call, &call->out, row) >= self->length)
            continue;
        float peak = noted ? noted->outputs[row] : peaks_of(call, &call->out, row).value;
        largest = MAX(largest, peak);
    }
    return largest;
}

const char *lane_row_name(const lane *self, row_number *room) {
    snprintf(room->text, sizeof room->text, "%zu", self->row);
    return self->row_names ? self->row_names[self->row] : room->text;
}

/* A sum, since the order of the experts does not matter. */
static void record_routes(const lane *self, const graph_node *node, const view *experts) {
    const model_tensor *stack = self->part->built->nodes[node->is.sources[0]].is.weight;
    int layer = stack->shape[2] > 1 ? model_tensor_role(stack->name).layer : -1;
    for (int64_t token = 0; layer >= 0 && token < MIN(self->length, experts->ne[1]); token++) {
        uint64_t set = 0;
        for (int64_t i = 0; i < experts->ne[0]; i++)
            set += random_stream(0, view_index(experts, i, token, 0));
        self->routes[layer * self->length + token] = set | 1;
    }
}

static const model_tensor *weight_of(const lane *self, int index) {
    const graph_node *nodes = self->part->built->nodes;
    return weights_slot(self->weights, nodes[nodes[index].is.sources[0]].is.weight)->source;
}

static bool overflows_as_the_cpu(const lane *self, const model_tensor *weight) {
    return self->activations == ACTIVATIONS_Q8 && keeps_half_quantities(BACKEND_CPU, weight->type.id) &&
           (weight->type.id != GGML_TYPE_F16 || self->imitates_f16_weights);
}

bool lane_watches_inputs(const lane *self, int index) {
    return self->peaks || overflows_as_the_cpu(self, weight_of(self, index));
}

bool lane_watch_product(const lane *self, int index, const op_call *call, const noted_peaks *noted) {
    const model_tensor *weight = weight_of(self, index);
    const view *input = &call->in[1];
    if (self->routes && call->tensor->op == GGML_OP_MUL_MAT_ID)
        record_routes(self, &self->part->built->nodes[index], &call->in[2]);
    if (self->output_peaks && self->part->mode != STAGE_FORWARD)
        self->output_peaks[index] = output_peak(self, call, noted);
    bool may_overflow = overflows_as_the_cpu(self, weight);
    for (int64_t row = 0; (self->peaks || may_overflow) && view_has_float_rows(input) && row < view_rows(input);
         row++) {
        int64_t token = token_of(self, call, input, row);
        if (token >= self->length)
            continue;
        activation_peaks peaks =
            noted ? (activation_peaks){noted->inputs[row], noted->block_sums[row]} : peaks_of(call, input, row);
        if (self->peaks)
            self->peaks[token] = MAX(self->peaks[token], peaks.value);
        row_number number;
        if (may_overflow && !activations_fit_the_cpu(self->context, weight, peaks))
            return fail_within(self->context, "row %s, position %" PRId64, lane_row_name(self, &number), token);
    }
    return true;
}
