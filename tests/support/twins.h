/* The cases that tests/kernel/test_twins.c checks and times: every kernel that has vector twins. These files need only
 * the kernels and the C library, so that they can be cross-compiled. */
#pragma once

#include "kernel/round.h"

enum {
    TWIN_LONGEST = 4096,
    TWIN_GUARD = 16,
    TWIN_ARRAYS = 5,
    TWIN_TREE_DEPTH = 5,
    TWIN_RESULTS = TWIN_ARRAYS * (TWIN_LONGEST + TWIN_GUARD)
};

typedef struct {
    level_grid grid;
    code_book book;
    code_tree tree;
    float cuts[2 << TWIN_TREE_DEPTH];
    int8_t leaves[LEAF_ENTRIES * LONGEST_GROUP << TWIN_TREE_DEPTH];
    block_metric metric;
    float curvature[BLOCK_COLUMNS][BLOCK_COLUMNS];
    polish_step step;
    strip targets[BLOCK_COLUMNS], gradient[BLOCK_COLUMNS];
    stored_block block;
    block_outcome outcome;
} twin_rounding;

/* All that a kernel reads and writes. */
typedef struct {
    int64_t length; /* the values that one call handles */
    float arrays[TWIN_ARRAYS][TWIN_LONGEST + TWIN_GUARD];
    twin_rounding rounding;
    double figures[6];
} twin_data;

typedef struct {
    char name[32];
    int trials;       /* trial 0 is the longest, and the one that is timed */
    double tolerance; /* relative to `floor` plus the scalar result's size */
    double floor;
    double strays; /* the share of results that may differ by more, because a near tie fell the other way */
} twin_case;

typedef struct {
    /* False past the last case. */
    bool (*describe)(int which, twin_case *out);
    void (*prepare)(int which, int trial, twin_data *data);
    void (*run)(int which, cpu_level level, twin_data *data);
    /* Returns how many. */
    int (*results)(int which, const twin_data *data, double *out);
} twin_family;

extern const twin_family ROW_TWINS, ATTENTION_TWINS, DIVERGENCE_TWINS, ROUNDING_TWINS, INTEGER_TWINS;
