/* Rounded tensors, which lie in the journal. A tensor is rounded once for each type, however many files and runs want
 * it so. */
#pragma once

#include "allocate/plan.h"

typedef struct {
    int type;
    bool is_cautious;
    uint64_t offset; /* of the tensor in the journal's annex; 0 where it has no place there */
} rounding_order;

/* Every tensor of a plan, in its chosen type. */
typedef struct {
    const plan *choices;
    journal *journal;
} rounded_tensors;

/* An order for each tensor. One that is corrected gets its own type, since it is rounded later. */
void rounding_orders(const plan *choices, rounding_order *out);
/* Whether the journal's annex is this plan's file; see fit_open_draft. */
bool rounded_lie_in_their_file(rounded_tensors rounded);
bool rounded_is_annex(const journal *kept, const output_file *file);
/* If it is, gives the orders their places in it. */
void rounding_orders_place(rounded_tensors rounded, rounding_order *orders);
/* Rounds what the journal lacks. The orders for several files lie end to end, and share each factor of the curvature.
 */
bool round_tensors(const matrix_rounder *rounder, const rounding_order *orders, size_t count);
/* Takes a mapped tensor of an earlier file as the plain rounding of tensor `index` to that type. */
bool rounded_adopt(journal *kept, size_t index, const model_tensor *rounded);
/* Where a corrected tensor lies in the journal. It depends on every tensor's type. */
journal_key corrected_key(const plan *choices, size_t index);
/* A tensor whose type is not its own: into `bytes`, or else to the end of `file`. */
bool rounded_recall(rounded_tensors rounded, size_t index, char *bytes, output_file *file);
