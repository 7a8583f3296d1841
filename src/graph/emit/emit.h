/* One step of a graph as terms on a device: the twin of op.h. Several rows may lie along the last axis. */
#pragma once

#include "device/arithmetic.h"
#include "graph/op.h"

/* Indices that count up evenly: the one at [i, j] is first + i · steps[0] + j · steps[1]. No two are alike. */
typedef struct {
    int64_t first, counts[2], steps[2]; /* without a pattern, the counts are 0 */
} index_pattern;

index_pattern index_pattern_of(const view *indices);

typedef struct {
    device *card;
    struct ggml_context *all;
    const op_call *host; /* one row's shapes, the op's parameters, and its constants */
    bool approximate;
    term *out, *in[GGML_MAX_SRC];
    term *out_gradient, *in_gradient[GGML_MAX_SRC]; /* NULL where none is wanted */
    bool is_blank[GGML_MAX_SRC];                    /* that gradient stands for zeros, whatever its memory holds */
    bool is_first_write;                            /* to the output's memory */

    device_weight weight;  /* if it has a tensor, that is held, and stands in for the first input */
    const int32_t *routes; /* of experts: contiguous, and on the host */
    index_pattern indices; /* may stand in for the second input of GET_ROWS and SET_ROWS */
    term *rotations;       /* of a rope: see rope_rotations */

    /* A rule that sets `pieces` is called once for each, with fresh terms. The first piece is the largest. */
    int64_t piece, pieces;
} emit_call;

/* False, before any effect, if the rule does not cover this variant of the op. */
typedef bool emit_step(emit_call *call);

typedef struct {
    emit_step *forward, *reverse; /* either may be NULL */
    /* Which inputs must differ from row to row, and which must not, for several rows to go at once. A bit for each. */
    unsigned rows_differ_in, rows_share;
} emit_rule;

/* An op whose `rows_differ_in` is 0 takes one row at a time. */
emit_rule emit_rule_for(const struct ggml_tensor *tensor, bool is_known);

/* Adds `value` to an input's gradient, summed or repeated to its shape. */
void emit_gradient(emit_call *call, int slot, term *value);
/* The gradient itself, for a rule that adds to parts of it. */
term *emit_gradient_place(emit_call *call, int slot);
