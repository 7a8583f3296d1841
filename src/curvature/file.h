/* One site's curvature in the work folder: a GGUF of F32 tensors with a row for each matrix. "input" is H, "output.N"
 * is the G of the site's Nth weight, "noise" is as in curvature.h, and "tokens" holds the totals below. A full matrix
 * is stored as its lower triangle. Private to the curvature files. */
#pragma once

#include "curvature/curvature.h"

enum {
    TOTAL_TOKENS,
    TOTAL_DAMPING,   /* that H needs */
    TOTAL_SINKS,     /* the weight in H of the rows' first tokens */
    TOTAL_GRADIENTS, /* Σ |g|², for each weight */
    /* The rest are maxima over all of the site's matrices, and lie with the first. */
    PEAK_INPUT = TOTAL_GRADIENTS + SITE_MAX_WEIGHTS,
    PEAK_BLOCK_SUM,
    PEAK_OUTPUTS, /* for each weight */
    TOTAL_COUNT = PEAK_OUTPUTS + SITE_MAX_WEIGHTS
};

/* A running sum, [matrices × size], or [matrices × size × size] if it is full. */
typedef struct {
    float *values;
    int64_t size;
    bool is_full;
} moment;

typedef struct {
    moment input, noise, tokens, outputs[SITE_MAX_WEIGHTS];
} site_moments;

/* Sizes alone, without values. A weight that may not be quantized gets an output of size 0. */
site_moments site_moments_shape(const tap_site *site, int64_t model_width);

enum { FIXED_MOMENTS = 3 };

/* In the order in which they are stored: the fixed ones, and then each weight's output. */
static inline const moment *site_moment(const site_moments *sums, int index) {
    const moment *fixed[FIXED_MOMENTS] = {&sums->input, &sums->noise, &sums->tokens};
    return index < FIXED_MOMENTS ? fixed[index] : &sums->outputs[index - FIXED_MOMENTS];
}

static inline int64_t moment_floats(const moment *sum) {
    return sum->is_full ? sum->size * sum->size : sum->size;
}

uint64_t curvature_file_bytes(const site_moments *sums, int64_t matrices);
char *curvature_file_path(pool *memory, const char *folder, int site);
bool curvature_file_write(snug_context *context, const char *path, const site_moments *sums, int64_t matrices);
/* One row of tensor `name` as a side of this size, full or diagonal as it was stored. */
bool curvature_file_read(pool *memory, const char *folder, int site, const char *name, int64_t matrix, int64_t size,
                         curvature_side *out);
