/* A pass over the model's matrices, each with its weights as floats and its curvature factored, on all cores. */
#pragma once

#include "curvature/curvature.h"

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
     * With it the pass is split between the ranks, which all call it: `visit` must put its work in the source's
     * journal, and the leader is asked again once it has the others' records. */
    bool (*is_done)(void *user, const model_tensor *tensor, int64_t matrix);
} matrix_visitor;

bool matrix_pass(snug_context *context, const curvature *source, const matrix_visitor *visitor);
/* For a visitor that takes each piece on its own, so that ranks may share a matrix. */
bool matrix_pass_by_pieces(snug_context *context, const curvature *source, const matrix_visitor *visitor);

/* The most memory that one thread holds for a matrix of this group. */
uint64_t matrix_pass_bytes(const curvature *source, const curvature_group *group);
