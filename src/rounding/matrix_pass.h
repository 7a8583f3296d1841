/* A pass over the model's matrices, each with its weights as floats and its curvature factored, on all cores. */
#pragma once

#include "curvature/curvature.h"
#include "rounding/rounding.h"
#include "work/journal.h"

typedef struct {
    snug_context *context;
    const model_curvature *curvature;
    journal *journal; /* of prices and rounded weights; may be NULL where no file is written */
    rounding_effort effort;
} matrix_rounder;

/* Some rows of one matrix of a tensor. Large matrices come in several pieces, in order. */
typedef struct {
    const model_tensor *tensor;
    int64_t matrix, first_row;
    rounding_problem problem;
    const float *row_weights; /* G's diagonal for these rows, or NULL */
    const float *noise;       /* see curvature.h */
} matrix_piece;

typedef struct {
    bool (*wants)(void *user, const model_tensor *tensor);
    /* Different matrices may be visited on different threads at once. */
    bool (*visit)(void *user, const matrix_piece *piece);
    void *user;
    const char *phase; /* NULL shows no progress */
    /* Asked first, on the caller's thread: whether an earlier run finished this matrix. May be NULL.
     * With it and a journal the pass is split between the ranks, which all call it: `visit` must put its work in the
     * rounder's journal, and the leader is asked again once it has the others' records. */
    bool (*is_done)(void *user, const model_tensor *tensor, int64_t matrix);
    bool takes_pieces_apart; /* so that ranks may share a matrix */
    /* All that it wants is at hand. Otherwise the pass makes each H that is not, and all ranks must call it. */
    bool needs_no_remaking;
} matrix_visitor;

bool matrix_pass(const matrix_rounder *rounder, const matrix_visitor *visitor);

bool matrix_round_piece(snug_context *context, const matrix_piece *piece, int type, void *bytes);
/* Fills `rounded`, a copy of `tensor` in another type. `weights` may stand in for the tensor's own. Its curvature
 * must be at hand. */
bool matrix_round_tensor(const matrix_rounder *rounder, const model_tensor *tensor, const float *weights,
                         const model_tensor *rounded);
/* Such a copy, with room for its bytes. */
model_tensor *matrix_retyped(pool *memory, const model_tensor *tensor, int type);

/* The rows in a piece, unless G is full. */
int64_t matrix_piece_rows(const model_tensor *tensor);
/* The most memory that one thread holds for a matrix of this group. */
uint64_t matrix_pass_bytes(const snug_context *context, const curvature_group *group, rounding_effort effort);
