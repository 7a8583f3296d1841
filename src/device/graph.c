/* The pending graph: ops join it one by one, and it runs when it is long or its results are wanted. */
#include "device/state.h"

enum { LONG_GRAPH_NODES = 2048 };

void device_note_op_on_cpu(device *self) {
    self->done.ops_on_cpu++;
}

void pending_reset(device *self) {
    pending_graph *pending = &self->pending;
    if (!pending->terms)
        return;
    pool_free(&pending->memory);
    ggml_reset(pending->terms);
    *pending = (pending_graph){pending->terms, ggml_new_graph_custom(pending->terms, MOST_TERMS, false),
                               .memory = {.context = self->context}, .given = pending->given,
                               .given_room = pending->given_room};
    self->pinned_after = self->committed_at;
}

/* Gives a term that the device lacks, or NULL. */
static const term *take_in_op(device *self) {
    pending_graph *pending = &self->pending;
    const term *lacking = NULL;
    double operations = 0;
    term *node = pending->accepted ? ggml_get_next_tensor(pending->terms, pending->accepted)
                                   : ggml_get_first_tensor(pending->terms);
    for (; node; node = ggml_get_next_tensor(pending->terms, node)) {
        pending->accepted = node;
        if (node->op != GGML_OP_NONE && !ggml_backend_supports_op(self->backend, node))
            lacking = node;
        if (node->op == GGML_OP_MUL_MAT)
            operations += 2.0 * (double)node->src[0]->ne[0] * (double)ggml_nelements(node);
    }
    for (int i = 0; !lacking && i < pending->result_count; i++)
        ggml_build_forward_expand(pending->graph, pending->results[i]);
    self->done.operations += lacking ? 0 : operations;
    pending->result_count = 0;
    pending->crossings_accepted = pending->crossing_count =
        lacking ? pending->crossings_accepted : pending->crossing_count;
    return lacking;
}

bool device_accepts(device *self) {
    return !take_in_op(self);
}

static bool require_op(device *self) {
    const term *lacking = take_in_op(self);
    return !lacking || fail(self->context, "device %s lacks ggml's %s; --device cpu works without it", self->name,
                            ggml_op_desc(lacking));
}

/* Where room is short, a graph of several ops would keep all their slabs from making way. */
bool device_commit(device *self) {
    self->committed_at = self->clock;
    bool is_due = ggml_used_mem(self->pending.terms) >
                      ggml_graph_overhead_custom(MOST_TERMS, false) + LONG_GRAPH_NODES * ggml_tensor_overhead() ||
                  self->held > device_room(self->context);
    return require_op(self) && (!is_due || device_flush(self));
}

/* ggml leaves freed buffers in bindings that it does not use, and lavapipe 22 reads them all the same. */
static bool clear_bindings(device *self) {
    if (!self->is_software || !self->has_freed)
        return true;
    ggml_backend_t fresh = ggml_backend_dev_init(self->handle, NULL);
    if (!fresh)
        return fail(self->context, "llama.cpp cannot start device %s again", self->name);
    ggml_backend_free(self->backend);
    self->backend = fresh;
    self->has_freed = false;
    return true;
}

static bool run_graph(device *self) {
    if (!pending_place(self) || !clear_bindings(self))
        return false;
    crossings_send(self);
    self->done.trips++;
    enum ggml_status status = ggml_backend_graph_compute(self->backend, self->pending.graph);
    return status == GGML_STATUS_SUCCESS ? crossings_receive(self)
                                         : fail(self->context, "device %s failed (%s); --device cpu works without it",
                                                self->name, ggml_status_to_string(status));
}

bool device_flush(device *self) {
    bool ok = require_op(self) && !self->pending.memory.failed &&
              (ggml_graph_n_nodes(self->pending.graph) == 0 || run_graph(self));
    pending_reset(self);
    return ok;
}
