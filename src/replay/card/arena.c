/* Where a node lies on the device, and its way to and from a lane's arena. */
#include "base/size.h"
#include "replay/card/state.h"

enum { ROOT_STEP = 64, HANDY_LENGTH = 1024 };

static uint64_t row_stride(const card *self, int root) {
    return round_up((int64_t)ggml_nbytes(&card_node(self, root)->is.tensor), ROOT_STEP);
}

static uint64_t layout_offset(const card *self, card_place at) {
    const stage *part = self->guide.part;
    return (at.of_gradient ? part->gradient_at : part->value_at)[card_node(self, at.index)->root];
}

/* Of the bytes that the lane has at `data`. */
static uint64_t offset_of(const card *self, const lane *holder, card_place at, const char *data) {
    uint64_t root_at = layout_offset(self, at);
    return root_at * self->most_rows + at.first_row * row_stride(self, card_node(self, at.index)->root) +
           (uint64_t)(data - holder->arena) - root_at;
}

/* Weights are read from their source, since the host may hold them in any form. */
static ggml_backend_buffer_t send_constant(card *self, int root) {
    const captured_node *node = &card_node(self, root)->is;
    const model_tensor *weight = node->weight ? weights_slot(self->guide.weights, node->weight)->source : NULL;
    uint64_t bytes = ggml_nbytes(&node->tensor);
    if (!weight || !tensor_type_is_decodable(weight->type.id))
        return device_add_constant(self->gpu, self->key, root, weight ? weight->data : node->constant, bytes);
    pool memory = {.context = self->guide.context};
    float *values = pool_alloc(&memory, bytes, 1);
    ggml_backend_buffer_t buffer =
        values && model_read_rows(memory.context, weight, 0, model_tensor_rows(weight), values)
            ? device_add_constant(self->gpu, self->key, root, values, bytes)
            : NULL;
    pool_free(&memory);
    return buffer;
}

term *card_term(card *self, card_place at, const view *shape) {
    const graph_node *node = card_node(self, at.index);
    if (!card_is_in_arena(self, at.index)) {
        ggml_backend_buffer_t buffer = device_find_constant(self->gpu, self->key, node->root);
        buffer = buffer ? buffer : send_constant(self, node->root);
        return buffer ? term_in(self->gpu, buffer, node->offset, shape->type, shape->ne, shape->nb) : NULL;
    }
    view all = *shape;
    if (at.rows > 1) {
        all.ne[3] = at.rows;
        all.nb[3] = row_stride(self, node->root);
    }
    return term_in(self->gpu, self->arena, offset_of(self, &self->guide, at, shape->data), all.type, all.ne, all.nb);
}

term *card_whole_term(card *self, int index, bool of_gradient) {
    view shape = (of_gradient ? lane_gradient : lane_value)(&self->guide, index);
    return card_term(self, (card_place){index, of_gradient, 0, self->rows}, &shape);
}

term *card_root_term(card *self, card_place at) {
    int64_t floats = (int64_t)(row_stride(self, card_node(self, at.index)->root) / sizeof(float));
    int64_t length = MIN(floats & -floats, HANDY_LENGTH);
    uint64_t offset = offset_of(self, &self->guide, at, self->guide.arena + layout_offset(self, at));
    return term_in(self->gpu, self->arena, offset, GGML_TYPE_F32, (int64_t[]){length, floats / length * at.rows, 1, 1},
                   NULL);
}

bool card_fill_blank(card *self, int index) {
    int root = card_node(self, index)->root;
    if (!self->is_blank[root])
        return true;
    self->is_blank[root] = false;
    term_clear(self->gpu, card_root_term(self, (card_place){root, true, 0, self->rows}));
    return device_commit(self->gpu);
}

bool card_move(card *self, const lane *holder, card_place at, const view *shape, direction way) {
    term extent = {.type = shape->type};
    memcpy(extent.ne, shape->ne, sizeof extent.ne);
    memcpy(extent.nb, shape->nb, sizeof extent.nb);
    uint64_t offset = offset_of(self, holder, at, shape->data);
    if (!device_flush(self->gpu))
        return false;
    if (way == TO_DEVICE)
        device_write(self->gpu, self->arena, offset, shape->data, ggml_nbytes(&extent), TRAFFIC_ACTIVATIONS);
    else
        device_read(self->gpu, self->arena, offset, shape->data, ggml_nbytes(&extent), TRAFFIC_ACTIVATIONS);
    return true;
}

bool card_move_root(card *self, const lane *holder, card_place at, bool narrows, direction way) {
    view whole = (at.of_gradient ? lane_gradient : lane_value)(holder, card_node(self, at.index)->root);
    if (!narrows)
        return card_move(self, holder, at, &whole, way);
    term *place = card_root_term(self, at);
    if (way == TO_DEVICE)
        term_store(
            self->gpu,
            term_from_bf16(self->gpu, term_given(self->gpu, GGML_TYPE_BF16, place->ne[0], place->ne[1], whole.data)),
            place);
    else
        term_take(self->gpu, ggml_cast(device_terms(self->gpu), place, GGML_TYPE_BF16), whole.data, place->ne[0],
                  false);
    return device_commit(self->gpu);
}
