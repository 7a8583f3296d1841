/* The few numbers for each vector that the host needs of a product with a weight: peaks, lengths and routes. */
#include "replay/card/state.h"

static int64_t vectors_of(const card *self, int index) {
    return ggml_nrows(&card_node(self, index)->is.tensor);
}

tap_place card_tap_place(const card *self, const tap_site *site) {
    tap_place place = self->watch->place ? self->watch->place(self->watch->user, site) : TAP_ON_HOST;
    return site->use == USE_PRODUCT || place == TAP_UNWANTED ? place : TAP_ON_HOST;
}

/* The first product of the stage with the same source in this slot. */
static int first_to_read(const card *self, int index, int slot) {
    int first = self->guide.part->first_node;
    while (card_node(self, first)->use != USE_PRODUCT ||
           card_node(self, first)->is.sources[slot] != card_node(self, index)->is.sources[slot])
        first++;
    return first;
}

static void prepare_product(card *self, pool *memory, int index) {
    const graph_node *node = card_node(self, index);
    product_notes *own = &self->notes[index], *first = &self->notes[first_to_read(self, index, 1)];
    int64_t inputs = self->most_rows * vectors_of(self, node->is.sources[1]),
            outputs = self->most_rows * vectors_of(self, index);
    bool reverses = self->guide.part->mode == STAGE_REVERSE;
    if (reverses || lane_watches_inputs(&self->guide, index)) {
        own->shares_inputs = first->input_peaks;
        own->input_peaks = own->shares_inputs ? first->input_peaks : POOL_ARRAY(memory, float, inputs);
        own->block_sums = own->shares_inputs ? first->block_sums : POOL_ARRAY(memory, float, inputs);
    }
    if (reverses)
        own->input_squares = own->shares_inputs ? first->input_squares : POOL_ARRAY(memory, float, inputs);
    if (self->guide.output_peaks && self->guide.part->mode != STAGE_FORWARD)
        own->output_peaks = POOL_ARRAY(memory, float, outputs);
    if (reverses && node->has_gradient)
        own->gradient_squares = POOL_ARRAY(memory, float, outputs);
    if (node->is.tensor.op == GGML_OP_MUL_MAT_ID) {
        own->router = first_to_read(self, index, 2);
        own->routes = own->router < index ? self->notes[own->router].routes : POOL_ARRAY(memory, int32_t, outputs);
    }
}

bool card_prepare_notes(card *self, pool *memory) {
    const stage *part = self->guide.part;
    self->notes = POOL_ARRAY(memory, product_notes, part->built->count);
    for (int i = part->first_node; self->notes && i < part->end_node; i++)
        if (card_node(self, i)->use == USE_PRODUCT)
            prepare_product(self, memory, i);
    return !memory->failed;
}

/* Even where it is one constant for all of them. */
static term *for_each_row(card *self, int index, const view *shape) {
    term *value = card_term(self, (card_place){index, false, 0, self->rows}, shape);
    return !value || value->ne[3] == self->rows
               ? value
               : ggml_repeat_4d(device_terms(self->gpu), value, value->ne[0], value->ne[1], value->ne[2], self->rows);
}

bool card_fetch_routes(card *self, int index) {
    int32_t *routes = self->notes[index].routes;
    if (!routes || self->notes[self->notes[index].router].has_routes)
        return true;
    op_call call = lane_call(&self->guide, index);
    term *chosen = for_each_row(self, card_node(self, index)->is.sources[2], &call.in[2]);
    if (!chosen)
        return false;
    term_take(self->gpu, chosen, routes, chosen->ne[0], false);
    if (!device_flush(self->gpu))
        return false;
    /* Sorting NaNs may give any number. They are reported at the stage's end. */
    for (int64_t i = 0; i < self->rows * vectors_of(self, index); i++)
        routes[i] = routes[i] >= 0 && routes[i] < call.in[0].ne[2] ? routes[i] : 0;
    return self->notes[self->notes[index].router].has_routes = true;
}

static void take_squares(device *gpu, term *vectors, float *to) {
    struct ggml_context *all = device_terms(gpu);
    if (to)
        term_take(gpu, ggml_sum_rows(all, ggml_sqr(all, term_plain(gpu, vectors))), to, 1, false);
}

bool card_note_product(card *self, int index) {
    const product_notes *own = &self->notes[index];
    bool of_inputs = own->input_peaks && !own->shares_inputs;
    if (!of_inputs && !own->output_peaks)
        return true;
    device *gpu = self->gpu;
    op_call call = lane_call(&self->guide, index);
    int64_t first = self->guide.strip_first;
    if (of_inputs) {
        term *inputs = for_each_row(self, card_node(self, index)->is.sources[1], &call.in[1]);
        if (!inputs)
            return false;
        term_take(gpu, term_peaks(gpu, inputs), own->input_peaks + first, 1, false);
        term_take(gpu, term_block_sum_peaks(gpu, inputs), own->block_sums + first, 1, false);
        take_squares(gpu, inputs, own->input_squares);
    }
    if (own->output_peaks)
        term_take(gpu, term_peaks(gpu, for_each_row(self, index, &call.out)), own->output_peaks + first, 1, false);
    return device_commit(gpu);
}

bool card_note_gradient(card *self, int index) {
    const graph_node *node = card_node(self, index);
    if (!node->use || !node->has_gradient)
        return true;
    if (!card_fill_blank(self, index))
        return false;
    take_squares(self->gpu, card_whole_term(self, index, true), self->notes[index].gradient_squares);
    return device_commit(self->gpu);
}

bool card_tell_lane(const card *self, lane *taker, int row, int index) {
    const product_notes *own = &self->notes[index];
    op_call call = lane_call(taker, index);
    int64_t inputs = row * view_rows(&call.in[1]), outputs = row * view_rows(&call.out), used = call.out.ne[1];
    bool has_own_routes = own->routes && card_is_in_arena(self, card_node(self, index)->is.sources[2]);
    for (int64_t token = 0; has_own_routes && token < call.out.ne[2]; token++)
        memcpy(view_row(&call.in[2], token, 0, 0), own->routes + outputs + token * used, used * sizeof *own->routes);
    noted_peaks noted = {own->input_peaks ? own->input_peaks + inputs : NULL,
                         own->block_sums ? own->block_sums + inputs : NULL,
                         own->output_peaks ? own->output_peaks + outputs : NULL};
    return lane_watch_product(taker, index, &call, &noted);
}
