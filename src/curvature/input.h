/* A site's H, which is most of its curvature: Σ s² x xᵀ over the vectors x that reach each matrix. The scales s come
 * from the gradients and are few, so with them a pass forwards makes the same H again.
 *
 * An expert's H is larger than the few tokens that reach it. Such a site is `sampled`: it keeps the vectors themselves,
 * and each H is summed only when it is read. Private to the curvature files. */
#pragma once

#include "curvature/file.h"

/* Every array is a plain sum over the rows, since each row has slots of its own, and the others' hold zeros. */
typedef struct {
    const tap_site *site;
    int64_t columns, row_slots, slots; /* see tap */
    int64_t sample_count;              /* 0 unless it is sampled */
    float *scales;                     /* by slot */
    moment gram;                       /* of size 0 if it is sampled */
    int32_t *routes;                   /* by slot, if it is sampled: 1 + the matrix, or 0 */
    uint16_t *samples;                 /* [sample_count × columns] in bf16 */
} input_sums;

/* Sizes alone, for so many rows on all ranks together. */
input_sums input_shape(const tap_site *site, int64_t row_slots, int64_t rows);
uint64_t input_memory_bytes(const input_sums *shape);
uint64_t input_file_bytes(const input_sums *shape);
bool input_start(pool *memory, input_sums *self);

/* The arrays that input_add changes. */
enum { INPUT_PARTS = 3 };
void input_list_parts(const input_sums *self, summed_part *parts);

/* Where input_add needs the vectors. */
tap_place input_place(const snug_context *context, const input_sums *shape);
/* Of the tap's vector number `index`. */
float *input_scale(const snug_context *context, const input_sums *self, const tap *seen, int64_t index);
/* Adds vectors[seen->count × columns], whose scales are set. They are NULL if they are on the device. */
bool input_add(snug_context *context, input_sums *self, const tap *seen, const float *vectors);
/* Writes the means, and spoils the sums. `totals` are the site's, for each matrix. */
bool input_store(pool *memory, input_sums *self, const float *totals, const char *path);
bool input_read(pool *memory, const char *path, int64_t matrix, int64_t columns, curvature_side *out);

/* Turns each matrix's sum into its mean under the total `weight`, blended with that of its layer. */
bool average_over_inputs(pool *memory, const tap_site *site, const moment *sum, const float *totals, int weight);
/* An H from n tokens is trusted as n is to this many times its columns. */
#define DOUBT 3.5
/* Of the layer's average, which every expert counts as having seen: none is free to ruin. */
enum { PRIOR_TOKENS = 16 };
