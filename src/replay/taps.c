/* A site's inputs and gradients, gathered from a lane's arena for an observer. */
#include "graph/ops/ops.h"
#include "replay/lane.h"

static bool is_plain_matrix(const view *v) {
    return v->ne[2] == 1 && view_stride(v) == v->ne[0];
}

/* The vectors where they lie, if they are contiguous already; otherwise a copy at `*room`, which moves on. */
static const float *contiguous(const view *v, bool in_order, const vector_place *places, int64_t count, float **room) {
    if (!v->data || (in_order && is_plain_matrix(v)))
        return (const float *)v->data;
    float *copy = *room;
    gather_vectors(v, places, count, copy);
    *room += count * v->ne[0];
    return copy;
}

static bool show_products(lane *self, const graph_site *entry, tap seen, const observer *watch, scratch *room) {
    op_call call = lane_call(self, entry->nodes[0]);
    int64_t most = view_rows(&call.out), width = call.in[1].ne[0];
    for (int i = 0; i < seen.site->weight_count; i++)
        width += seen.site->weights[i]->shape[1];
    float *copies = scratch_floats(self->context, room, most * (width + 3));
    if (!copies)
        return false;
    vector_place *places = (void *)(copies + most * width);
    int32_t *slots = (void *)(places + most);
    seen.slots = slots;
    bool in_order = call.tensor->op == GGML_OP_MUL_MAT;
    for (int i = 0; self->output_peaks && i < seen.site->weight_count; i++)
        seen.output_peaks[i] = self->output_peaks[entry->nodes[i]];
    for (; seen.matrix < seen.site->matrices; seen.matrix++) {
        float *free_room = copies;
        seen.count = product_places(&call, seen.matrix, self->length, self->part->built->row_length, places);
        for (int64_t i = 0; i < seen.count; i++)
            slots[i] = places[i].i2 * (int32_t)call.out.ne[1] + places[i].i1;
        seen.inputs = self->lacks_inputs ? NULL : contiguous(&call.in[1], in_order, places, seen.count, &free_room);
        for (int i = 0; !seen.resident && i < seen.site->weight_count; i++) {
            view gradient = lane_gradient(self, entry->nodes[i]);
            seen.gradients[i] = contiguous(&gradient, in_order, places, seen.count, &free_room);
        }
        if (seen.count > 0 && !watch->observe(watch->user, &seen))
            return false;
    }
    return true;
}

bool lane_show_site(lane *self, const graph_site *entry, const tap_site *site, const observer *watch, scratch *room) {
    tap seen = {.site = site, .row = self->row, .lane = self->index, .count = self->length, .resident = self->resident};
    if (site->use == USE_PRODUCT)
        return show_products(self, entry, seen, watch, room);
    if (site->use == USE_HEAD) {
        seen.inputs = (const float *)lane_value(self, entry->nodes[0]).data;
    } else {
        op_call call = lane_call(self, entry->nodes[0]);
        seen.count = call.out.ne[1] == self->part->built->row_length ? self->length : call.out.ne[1];
        seen.looked_up = (const int32_t *)call.in[1].data;
        seen.gradients[0] = (const float *)call.out_gradient.data;
    }
    return watch->observe(watch->user, &seen);
}
