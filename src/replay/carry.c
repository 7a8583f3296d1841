#include "replay/carry.h"

enum { FLOATS_AT_ONCE = 1 << 15 };

static bool is_narrowed(const graph_node *root, bool narrows) {
    return narrows && carry_is_narrowed(root);
}

static uint64_t stored_bytes(const graph_node *root, bool narrows) {
    return is_narrowed(root, narrows) ? node_bytes(root) / 2 : node_bytes(root);
}

uint64_t carry_slot_bytes(const graph *built, int boundary, bool narrows) {
    uint64_t bytes = 0;
    for (int i = 0; i < boundary; i++)
        bytes += node_crosses(&built->nodes[i], boundary) ? stored_bytes(&built->nodes[i], narrows) : 0;
    return bytes;
}

/* Without a slot it goes to bf16 and back. */
static bool move_narrowed(const lane *self, const graph_node *root, float *values, bool loads, const carry_slot *at) {
    const row_kernels *kernels = KERNELS(row_kernels, self->context->cpu);
    uint16_t narrowed[FLOATS_AT_ONCE];
    int64_t total = (int64_t)(node_bytes(root) / sizeof(float));
    for (int64_t first = 0; first < total; first += FLOATS_AT_ONCE) {
        int64_t count = MIN(FLOATS_AT_ONCE, total - first);
        if (!loads)
            kernels->to_bf16(narrowed, values + first, count);
        uint64_t offset = at ? at->offset + first * sizeof *narrowed : 0, size = count * sizeof *narrowed;
        if (at &&
            !(loads ? spill_read(at->store, offset, narrowed, size) : spill_write(at->store, offset, narrowed, size)))
            return false;
        if (loads || !at)
            widen_bf16(values + first, narrowed, count);
    }
    return true;
}

bool lane_move_carry(const lane *self, carry_move what, int boundary, carry_slot at) {
    bool loads = what == LOAD_VALUES || what == LOAD_GRADIENTS, ok = true;
    for (int i = 0; ok && i < boundary; i++) {
        const graph_node *root = &self->part->built->nodes[i];
        if (!node_crosses(root, boundary))
            continue;
        char *data =
            what == LOAD_VALUES || what == SAVE_VALUES ? lane_value(self, i).data : lane_gradient(self, i).data;
        if (data && is_narrowed(root, self->narrows_carries))
            ok = move_narrowed(self, root, (float *)data, loads, &at);
        else if (data)
            ok = loads ? spill_read(at.store, at.offset, data, node_bytes(root))
                       : spill_write(at.store, at.offset, data, node_bytes(root));
        at.offset += stored_bytes(root, self->narrows_carries);
    }
    return ok;
}

static bool starts_a_block(const stage *part, int node) {
    for (int block = part->first_block; block <= part->end_block && block < part->built->block_count; block++)
        if (part->built->blocks[block].first_node == node)
            return true;
    return false;
}

bool lane_rounds_carry(const lane *self, int boundary) {
    return self->narrows_carries && starts_a_block(self->part, boundary);
}

void lane_round_carry(const lane *self, int boundary, view (*part_of)(const lane *, int)) {
    if (!lane_rounds_carry(self, boundary))
        return;
    for (int i = 0; i < boundary; i++) {
        const graph_node *root = &self->part->built->nodes[i];
        char *data = node_crosses(root, boundary) && carry_is_narrowed(root) ? part_of(self, i).data : NULL;
        if (data)
            move_narrowed(self, root, (float *)data, false, NULL);
    }
}
