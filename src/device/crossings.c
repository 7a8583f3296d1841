/* A graph's given terms go up in one piece, and its taken terms come back in one. */
#include "device/state.h"
#include "kernel/dense.h"
#include "kernel/rows.h"

#include <stdlib.h>
#include <string.h>

static void add_crossing(device *self, crossing entry, uint64_t *bytes) {
    pending_graph *pending = &self->pending;
    crossing *longer = pool_grow(&pending->memory, pending->crossings, pending->crossing_count, sizeof entry);
    if (!longer)
        return;
    entry.offset = *bytes;
    *bytes += device_aligned(self, ggml_nbytes(entry.value));
    pending->crossings = longer;
    pending->crossings[pending->crossing_count++] = entry;
}

/* Where its values go. NULL on failure, which the flush reports. */
static void *give(device *self, term *leaf) {
    pending_graph *pending = &self->pending;
    uint64_t offset = pending->given_bytes;
    ggml_set_input(leaf);
    add_crossing(self, (crossing){.value = leaf}, &pending->given_bytes);
    if (pending->given_bytes > pending->given_room) {
        uint64_t room = pending->given_bytes + offset;
        char *larger = realloc(pending->given, room);
        pending->memory.failed |= !larger && !fail_out_of_memory(self->context);
        pending->given = larger ? larger : pending->given;
        pending->given_room = larger ? room : pending->given_room;
    }
    return pending->memory.failed ? NULL : pending->given + offset;
}

term *term_given(device *self, enum ggml_type type, int64_t columns, int64_t rows, const void *values) {
    term *leaf = ggml_new_tensor_2d(device_terms(self), type, columns, rows);
    void *room = give(self, leaf);
    if (room && type == GGML_TYPE_BF16)
        KERNELS(row_kernels, self->context->cpu)->to_bf16(room, values, columns * rows);
    else if (room)
        memcpy(room, values, ggml_nbytes(leaf));
    return leaf;
}

term *term_given_rows(device *self, int64_t columns, int64_t rows, int64_t padded, const float *values,
                      int64_t stride) {
    term *leaf = ggml_new_tensor_2d(device_terms(self), GGML_TYPE_F32, columns, padded);
    float *room = give(self, leaf);
    for (int64_t row = 0; room && row < rows; row++)
        memcpy(room + row * columns, values + row * stride, columns * sizeof *room);
    if (room)
        memset(room + rows * columns, 0, (padded - rows) * columns * sizeof *room);
    return leaf;
}

void term_take(device *self, term *value, void *to, int64_t stride, bool adds) {
    crossing entry = {term_pinned_down(self, value), 0, to, value->ne[0], stride * sizeof(float), adds};
    add_crossing(self, entry, &self->pending.taken_bytes);
}

void crossings_send(device *self) {
    if (self->pending.given_bytes)
        device_write(self, self->temporaries, 0, self->pending.given, self->pending.given_bytes, self->traffic);
}

static void deliver(const row_kernels *kernels, const crossing *entry, const char *arrived) {
    int64_t columns = entry->columns;
    for (int64_t row = 0; row < ggml_nelements(entry->value) / columns; row++) {
        const void *from = arrived + row * columns * ggml_element_size(entry->value);
        float *to = (float *)(entry->to + row * entry->stride);
        if (entry->value->type == GGML_TYPE_BF16)
            widen_bf16(to, from, columns);
        else if (entry->adds)
            kernels->add(to, to, from, columns);
        else
            memcpy(to, from, columns * sizeof *to);
    }
}

bool crossings_receive(device *self) {
    const pending_graph *pending = &self->pending;
    if (!pending->taken_bytes)
        return true;
    char *arrived = device_reserve_staging(self, pending->taken_bytes);
    if (!arrived)
        return false;
    device_read(self, self->temporaries, pending->given_bytes, arrived, pending->taken_bytes, self->traffic);
    for (const crossing *entry = pending->crossings; entry < pending->crossings + pending->crossing_count; entry++)
        if (entry->to)
            deliver(KERNELS(row_kernels, self->context->cpu), entry, arrived + entry->offset);
    return true;
}
