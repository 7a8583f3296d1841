/* One site's curvature in the work folder: two GGUFs whose tensors have a row for each matrix. The site's own file is
 * small. In it "output.N" is the G of the site's Nth weight, "noise" is as in curvature.h, "tokens" holds the totals
 * below, "squares" each input's plain sum of squares, and "scales" is as in input.h. The other file holds H. A full
 * matrix is stored as its lower triangle. Private to the curvature files. */
#pragma once

#include "base/team.h"
#include "curvature/curvature.h"

enum {
    TOTAL_TOKENS,
    TOTAL_DAMPING,        /* that H needs */
    TOTAL_SINKS,          /* the weight in H of the rows' first tokens */
    TOTAL_WEIGHT,         /* that of the others; in the end, what H is divided by */
    TOTAL_SQUARES,        /* the sum of the squares of their weights */
    TOTAL_TEMPERED_TRACE, /* Σ √w |x|² */
    TOTAL_EXACT_TRACE,    /* Σ w |x|² */
    TOTAL_GRADIENTS,      /* Σ |g|², for each weight */
    /* The rest are maxima over all of the site's matrices, and lie with the first. */
    PEAK_INPUT = TOTAL_GRADIENTS + SITE_MAX_WEIGHTS,
    PEAK_BLOCK_SUM,
    PEAK_OUTPUTS, /* for each weight */
    TOTAL_COUNT = PEAK_OUTPUTS + SITE_MAX_WEIGHTS
};

/* Over all matrices. */
double total_of(const float *totals, int64_t matrices, int which);

/* A running sum, [matrices × size], or [matrices × size × size] if it is full. */
typedef struct {
    float *values;
    int64_t size;
    bool is_full;
} moment;

static inline int64_t moment_floats(const moment *sum) {
    return sum->is_full ? sum->size * sum->size : sum->size;
}

static inline int64_t moment_stored_floats(const moment *sum) {
    return sum->is_full ? sum->size * (sum->size + 1) / 2 : sum->size;
}

static inline float *moment_part(const moment *sum, int64_t matrix) {
    return sum->values + matrix * moment_floats(sum);
}

/* Of one matrix's `values`. */
double moment_trace(const moment *sum, const float *values);

/* An array that checkpoints hold, and ranks add up. */
typedef struct {
    void *bytes;
    uint64_t size;
    team_number kind;
} summed_part;

/* For a rank or TEAM_EVERYONE. */
bool parts_join(snug_context *context, const summed_part *parts, int count, int owner);

typedef struct {
    moment noise, tokens, squares, outputs[SITE_MAX_WEIGHTS];
} site_moments;

/* Sizes alone, without values. A weight that may not be quantized gets an output of size 0. */
site_moments site_moments_shape(const tap_site *site, int64_t model_width);

enum { FIXED_MOMENTS = 3 };

/* The fixed ones, and then each weight's output. */
static inline const moment *site_moment(const site_moments *sums, int index) {
    const moment *fixed[FIXED_MOMENTS] = {&sums->noise, &sums->tokens, &sums->squares};
    return index < FIXED_MOMENTS ? fixed[index] : &sums->outputs[index - FIXED_MOMENTS];
}

typedef struct {
    const char *name;
    int type;
    int64_t length, rows;
    const void *values;
} stored_array;

/* Packs in place: the sums are not needed afterwards. */
stored_array moment_pack(const char *name, const moment *sum, int64_t matrices);

enum { CURVATURE_HEADER_BYTES = 4096 };

char *curvature_file_path(pool *memory, const char *folder, int site);
char *curvature_input_path(pool *memory, const char *folder, int site);
/* Empty arrays are left out. */
bool curvature_file_write(snug_context *context, const char *path, const stored_array *arrays, size_t count);
/* One row of tensor `name` as a side of this size, full or diagonal as it was stored. */
bool curvature_file_side(pool *memory, const model_file *file, const char *name, int64_t matrix, int64_t size,
                         curvature_side *out);
/* The same from a site's own file. */
bool curvature_file_read(pool *memory, const char *folder, int site, const char *name, int64_t matrix, int64_t size,
                         curvature_side *out);
/* [matrices × TOTAL_COUNT], which are stored as one row. */
const float *curvature_totals(pool *memory, const char *folder, int site, int64_t matrices);
/* Always false. */
bool curvature_file_refuse(const model_file *file);
