/* The long sums of factoring and feedback, on a device. Columns are settled a span at a time. What all earlier spans
 * contribute is one large product there, and the CPU keeps only the span at hand. Only wide matrices repay the trips.
 */
#pragma once

#include "device/device.h"
#include "kernel/cholesky.h"
#include "rounding/feedback.h"

/* As cholesky_by_blocks. */
bool far_cholesky(snug_context *context, block_factors *factors);

/* Part of a factor, as a weight of the device's. */
typedef struct far_part far_part;

typedef struct {
    snug_context *context;
    int64_t span; /* 0 if the CPU does it all */
    int64_t count;
    far_part *parts;
    device_weight *weights;
    float *received; /* [band][column of the span at hand][TILE_ROWS] */
} far_sums;

/* For so many rows, of which so many bands are under way at once. Call far_close whatever the outcome. */
bool far_feedback_open(pool *memory, const feedback *columns, int64_t rows, int64_t bands, far_sums *out);
void far_close(far_sums *self);

static inline int64_t far_settled(const far_sums *self, int64_t first_column) {
    return self->span ? first_column / self->span * self->span : 0;
}

/* Fills out[count × TILE_ROWS] with what the settled columns pass on to those from `first_column` on. A band asks for
 * its tiles in order. `errors` are [column][TILE_ROWS]. */
bool far_feedback(const far_sums *self, int64_t band, const float *errors, extent columns, float *out);
