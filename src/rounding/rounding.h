/* Rounding a matrix to a tensor type so that the change D keeps ½ tr(G D H Dᵀ) small, where H is the curvature over its
 * columns and G that over its rows. Functions use all cores, or one inside parallel_for, and give the same bytes. */
#pragma once

#include "curvature/side.h"
#include "types/tensor_type.h"

/* A side, damped, ordered and factored: made once, and shared by every type and by tensors with one input. */
typedef struct feedback feedback;
typedef enum { OVER_COLUMNS, OVER_ROWS } feedback_direction;
/* Keeps nothing of `side`. */
feedback *feedback_new(snug_context *context, curvature_side side, feedback_direction direction);
/* One that passes nothing on, and weighs by the square root of the same diagonal. Its costs have no scale. */
feedback *feedback_tempered(const feedback *factor, feedback_direction direction);
void feedback_free(feedback *factor);

/* Zero is the default. docs/rounding.md says what each does. */
typedef enum { EFFORT_FAST = -1, EFFORT_DEFAULT, EFFORT_MAX } rounding_effort;

typedef struct {
    const float *weights; /* [rows × columns], finite */
    int64_t rows, columns;
    const feedback *over_columns, *over_rows;
    rounding_effort effort;
} rounding_problem;

/* Fails unless it is F32, F16, BF16 or one of rounding_types_with_ik(). */
bool rounding_check_type(snug_context *context, int type);
/* The same, and that the feedback fits the matrix. */
bool rounding_check(snug_context *context, const rounding_problem *problem, int type);
/* Whether rows this long are gone over again, for which H is made from its factor. */
bool rounding_may_polish(int64_t columns, rounding_effort effort);
/* How often, for a row of middling weight. */
int rounding_usual_polishes(int64_t columns, rounding_effort effort);
/* To F32, F16 or BF16. Weights too large for the type become its largest. */
void round_to_floats(const float *weights, int64_t count, int type, void *bytes);
/* Writes rows × tensor_type_row_bytes() bytes. The type may also be F32, F16 or BF16. */
bool round_matrix(snug_context *context, const rounding_problem *problem, int type, void *bytes);
/* For each type, the ½ tr(G D H Dᵀ) that round_matrix would leave before polishing, whatever the effort, estimated from
 * about `sample_rows` rows drawn by G's diagonal. G and H count as damped, so feedback gets no credit for directions
 * that calibration merely missed. Infinite where the type cannot hold the weights. */
bool rounding_costs(snug_context *context, const rounding_problem *problem, const int *types, size_t type_count,
                    int64_t sample_rows, double *costs);
