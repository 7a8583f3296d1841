/* Views of terms, and writing to them in ways that every back end has. */
#include "device/state.h"

#include <string.h>

struct ggml_context *device_terms(device *self) {
    return self->pending.terms;
}

void term_effect(device *self, term *result) {
    pending_graph *pending = &self->pending;
    term **longer = pool_grow(&pending->memory, pending->results, pending->result_count, sizeof(term *));
    if (longer)
        (pending->results = longer)[pending->result_count++] = result;
}

uint64_t device_aligned(const device *self, uint64_t bytes) {
    return round_up((int64_t)bytes, (int64_t)ggml_backend_get_alignment(self->backend));
}

term *term_in(device *self, ggml_backend_buffer_t buffer, uint64_t offset, enum ggml_type type, const int64_t *ne,
              const size_t *nb) {
    term *leaf = ggml_new_tensor(device_terms(self), type, GGML_MAX_DIMS, ne);
    if (nb)
        memcpy(leaf->nb, nb, sizeof leaf->nb);
    ggml_backend_tensor_alloc(buffer, leaf, (char *)ggml_backend_buffer_get_base(buffer) + offset);
    return leaf;
}

term *matrix_in(device *self, ggml_backend_buffer_t buffer, int64_t skipped, enum ggml_type type, int64_t rows,
                int64_t columns) {
    return term_in(self, buffer, skipped * ggml_type_size(type), type, (int64_t[]){columns, rows, 1, 1}, NULL);
}

term *term_view(device *self, term *whole, const int64_t *ne, const size_t *nb, size_t offset) {
    term *part = ggml_view_4d(device_terms(self), whole, ne[0], ne[1], ne[2], ne[3], nb[1], nb[2], nb[3], offset);
    part->nb[0] = nb[0];
    return part;
}

term *term_part(device *self, term *whole, int axis, int64_t first, int64_t count) {
    int64_t ne[GGML_MAX_DIMS];
    memcpy(ne, whole->ne, sizeof ne);
    ne[axis] = count;
    return count == whole->ne[axis] ? whole : term_view(self, whole, ne, whole->nb, first * whole->nb[axis]);
}

static term *root_of(term *value) {
    return value->view_src ? value->view_src : value;
}

static bool is_plain(const device *self, term *value) {
    const term *root = root_of(value);
    uint64_t offset = value->view_offs;
    if (root->buffer)
        offset += (char *)root->data - (char *)ggml_backend_buffer_get_base(root->buffer);
    return ggml_is_contiguous(value) && device_aligned(self, offset) == offset;
}

term *term_shaped(device *self, term *value, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    struct ggml_context *all = device_terms(self);
    return ggml_reshape_4d(all, is_plain(self, value) ? value : ggml_cont(all, value), ne0, ne1, ne2, ne3);
}

term *term_shaped_like(device *self, term *value, const term *shape) {
    return term_shaped(self, value, shape->ne[0], shape->ne[1], shape->ne[2], shape->ne[3]);
}

/* Reshaping also mends the strides of axes of one element, which some kernels look at. */
term *term_plain(device *self, term *value) {
    return term_shaped_like(self, value, value);
}

term *term_turned(device *self, term *value) {
    return ggml_cont(device_terms(self), ggml_transpose(device_terms(self), value));
}

/* Whether it is all of a temporary, which may then be computed where it is wanted. */
static bool is_movable(term *value) {
    const term *root = root_of(value);
    return !root->buffer && !(root->flags & (GGML_TENSOR_FLAG_INPUT | GGML_TENSOR_FLAG_OUTPUT)) &&
           ggml_is_contiguous(value) && ggml_nbytes(value) == ggml_nbytes(root);
}

term *term_pinned_down(device *self, term *value) {
    term *own = is_movable(value) ? value : ggml_cont(device_terms(self), value);
    /* Or a back end may fuse it away. */
    ggml_set_output(root_of(own));
    term_effect(self, own);
    return root_of(own);
}

void term_store(device *self, term *value, term *place) {
    term *home = root_of(place);
    if (home->buffer && value->type == place->type && is_movable(value) && is_plain(self, place))
        ggml_backend_tensor_alloc(home->buffer, term_pinned_down(self, value), (char *)home->data + place->view_offs);
    else
        term_effect(self,
                    ggml_cpy(device_terms(self), ggml_is_contiguous(place) ? value : term_plain(self, value), place));
}

void term_add_to(device *self, term *value, term *place) {
    value = term_shaped_like(self, value, place);
    if (place->nb[0] == sizeof(float))
        term_effect(self, ggml_add_inplace(device_terms(self), place, value));
    else
        term_store(self, ggml_add(device_terms(self), term_plain(self, place), value), place);
}

void term_clear(device *self, term *place) {
    struct ggml_context *all = device_terms(self);
    if (is_plain(self, place))
        term_effect(self, ggml_fill_inplace(all, term_plain(self, place), 0));
    else
        term_store(self, ggml_fill(all, ggml_new_tensor_1d(all, GGML_TYPE_F32, ggml_nelements(place)), 0), place);
}
