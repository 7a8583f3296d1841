/* Memory for a graph's temporaries: first the given terms, then the taken ones, and then the rest by their lifetimes.
 */
#include "base/lifetimes.h"
#include "device/state.h"

typedef struct {
    term **owners;
    lifetime *lives;
    uint64_t *offsets;
    int count;
} temporaries;

/* A term without memory has no use yet for `extra`, so that holds its lifetime. */
static void touch(const device *self, temporaries *all, term *touched, int time) {
    term *root = touched && touched->view_src ? touched->view_src : touched;
    if (!root || root->buffer || root->flags & (GGML_TENSOR_FLAG_INPUT | GGML_TENSOR_FLAG_OUTPUT))
        return;
    if (!root->extra) {
        uint64_t bytes = ggml_backend_buft_get_alloc_size(ggml_backend_get_default_buffer_type(self->backend), root);
        all->owners[all->count] = root;
        all->lives[all->count] = (lifetime){time, time, device_aligned(self, bytes), &all->offsets[all->count]};
        root->extra = &all->lives[all->count++];
    }
    ((lifetime *)root->extra)->death = time;
}

static void settle(const device *self, term *root, uint64_t offset) {
    root->extra = NULL;
    ggml_backend_tensor_alloc(self->temporaries, root,
                              (char *)ggml_backend_buffer_get_base(self->temporaries) + offset);
}

bool pending_place(device *self) {
    pending_graph *pending = &self->pending;
    size_t most = ggml_used_mem(pending->terms) / ggml_tensor_overhead();
    temporaries all = {POOL_ARRAY(&pending->memory, term *, most), POOL_ARRAY(&pending->memory, lifetime, most),
                       POOL_ARRAY(&pending->memory, uint64_t, most), 0};
    const lifetime **alive = POOL_ARRAY(&pending->memory, const lifetime *, most);
    if (pending->memory.failed)
        return false;
    for (int i = 0; i < ggml_graph_n_nodes(pending->graph); i++) {
        term *node = ggml_graph_node(pending->graph, i);
        for (int slot = 0; slot <= GGML_MAX_SRC; slot++)
            touch(self, &all, slot < GGML_MAX_SRC ? node->src[slot] : node, i);
    }
    uint64_t crossed = pending->given_bytes + pending->taken_bytes;
    uint64_t bytes = crossed + lifetimes_place(all.lives, all.count, alive);
    if (bytes && !device_reserve(self, &self->temporaries, bytes))
        return false;
    for (const crossing *entry = pending->crossings; entry < pending->crossings + pending->crossing_count; entry++)
        settle(self, entry->value, entry->offset + (entry->to ? pending->given_bytes : 0));
    for (int i = 0; i < all.count; i++)
        settle(self, all.owners[i], crossed + all.offsets[i]);
    for (term *view = ggml_get_first_tensor(pending->terms); view; view = ggml_get_next_tensor(pending->terms, view))
        if (!view->buffer && view->view_src && view->view_src->buffer)
            ggml_backend_view_init(view);
    return true;
}
