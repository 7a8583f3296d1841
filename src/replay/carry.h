/* A carry is all that passes from one block to the next. Private to this folder. */
#pragma once

#include "replay/lane.h"

typedef struct {
    spill *store;
    uint64_t offset;
} carry_slot;

typedef enum { LOAD_VALUES, SAVE_VALUES, LOAD_GRADIENTS, SAVE_GRADIENTS } carry_move;

/* Only activations: masks, positions and indices stay exact. */
static inline bool carry_is_narrowed(const graph_node *root) {
    return root->matters && root->is.tensor.type == GGML_TYPE_F32;
}

/* What crosses `boundary` takes this much of a slot. */
uint64_t carry_slot_bytes(const graph *built, int boundary, bool narrows);
/* Moves all that crosses `boundary` between the arena and a slot. */
bool lane_move_carry(const lane *self, carry_move what, int boundary, carry_slot at);
/* Where the lane narrows its carries and a block starts at this node: rounds the values or the gradients that cross.
 * That happens within a stage too, so that the bits do not depend on where stages end. */
bool lane_rounds_carry(const lane *self, int boundary);
void lane_round_carry(const lane *self, int boundary, view (*part_of)(const lane *, int));
