/* The largest values that go into and come out of a lane's products with weights. */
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

static float output_peak(const lane *self, const op_call *call) {
    float largest = 0;
    for (int64_t row = 0; row < view_rows(&call->out); row++) {
        float peak = token_of(self, call, &call->out, row) < self->length ? peaks_of(call, &call->out, row).value : 0;
        largest = MAX(largest, peak);
    }
    return largest;
}

const char *lane_row_name(const lane *self, row_number *room) {
    snprintf(room->text, sizeof room->text, "%zu", self->row);
    return self->row_names ? self->row_names[self->row] : room->text;
}

bool lane_watch_product(const lane *self, int index, const op_call *call) {
    const graph_node *nodes = self->part->built->nodes;
    const model_tensor *weight = weights_slot(self->weights, nodes[nodes[index].is.sources[0]].is.weight)->source;
    const view *input = &call->in[1];
    if (self->output_peaks && self->part->mode != STAGE_FORWARD)
        self->output_peaks[index] = output_peak(self, call);
    bool may_overflow = self->activations == ACTIVATIONS_Q8 && keeps_half_quantities(BACKEND_CPU, weight->type.id) &&
                        (weight->type.id != GGML_TYPE_F16 || self->imitates_f16_weights);
    for (int64_t row = 0; (self->peaks || may_overflow) && view_has_float_rows(input) && row < view_rows(input);
         row++) {
        int64_t token = token_of(self, call, input, row);
        if (token >= self->length)
            continue;
        activation_peaks peaks = peaks_of(call, input, row);
        if (self->peaks)
            self->peaks[token] = MAX(self->peaks[token], peaks.value);
        row_number number;
        if (may_overflow && !activations_fit_the_cpu(self->context, weight, peaks))
            return fail_within(self->context, "row %s, position %" PRId64, lane_row_name(self, &number), token);
    }
    return true;
}
