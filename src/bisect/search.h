/* The search for the cheapest repair, as a pure function over an evaluator. A configuration is a base type and a set of
 * tensors restored to the reference's. Kinds of tensor and groups of layers are ranked by restoring each alone; the
 * stages then combine the best of them. docs/gates.md lists the stages. */
#pragma once

#include "base/pool.h"

enum { BISECT_MAX_KINDS = 64, BISECT_MAX_GROUPS = 8, BISECT_MAX_BASES = 6, BASE_EXACT = -1 };

/* A tensor that may be restored. */
typedef struct {
    int kind;
    int layer; /* -1 outside the blocks: in no group, and not counted against the cap on parameters */
    uint64_t parameters, restored_bytes, base_bytes[BISECT_MAX_BASES];
} bisect_part;

typedef struct {
    const bisect_part *parts;
    size_t part_count;
    const char *kinds[BISECT_MAX_KINDS], *bases[BISECT_MAX_BASES]; /* base 0 is the candidate's */
    int kind_count, base_count, layer_count;
    uint64_t other_bytes;  /* of a file, besides its parts */
    uint64_t table_saving; /* if not 0, the embedding is exact in the candidate, and lowering it saves this much */
    double table_slack;    /* what lowering it may add to the worst error */
    uint64_t cap_parameters, cap_bytes;
    double observed_worst; /* the candidate's worst error on the same rows, where the failure was seen */
} bisect_space;

typedef struct {
    int base;
    uint64_t kinds, groups;      /* bit sets, whose union is restored ... */
    bool crossed;                /* ... or, if set, only the kinds within the groups */
    int first_layer, layer_span; /* if the span is not 0, these layers stand in for the groups */
    bool table_lowered;
} bisect_config;

typedef struct {
    double mean, worst; /* errors: configurations rank by the first */
    bool meets_target;
} bisect_outcome;

typedef struct {
    bisect_config config;
    const char *name, *stage;
    uint64_t parameters; /* restored within the blocks */
    uint64_t bytes;
    bool within_cap;
    bisect_outcome outcome;
} bisect_trial;

/* Fills trial->outcome. */
typedef bool bisect_evaluator(void *user, bisect_trial *trial);

typedef struct {
    bisect_trial *trials; /* in the order asked: the exact model, then the candidate, then the rest */
    size_t count;
    bool floor_near_zero, reproduced; /* nothing is chosen unless both hold */
    int kind_ranking[BISECT_MAX_KINDS], group_ranking[BISECT_MAX_GROUPS], base_ranking[BISECT_MAX_BASES];
    int kinds_ranked, groups_ranked, bases_ranked;
    size_t chosen[2], adopted[2]; /* trials: each choice, and the same with its embedding lowered where that is free */
    int chosen_count;             /* 1 if it meets the target; otherwise the best two */
} bisect_findings;

bool bisect_search(pool *memory, const bisect_space *space, bisect_evaluator *evaluate, void *user,
                   bisect_findings *found);

bool bisect_restores(const bisect_space *space, const bisect_config *config, const bisect_part *part);
int bisect_group_layers(const bisect_space *space);
/* A configuration's size, and whether the caps allow it. */
bisect_trial bisect_price(const bisect_space *space, bisect_config config);
