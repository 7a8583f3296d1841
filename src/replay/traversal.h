/* A traversal takes rows of one padded length through a graph stage by stage. Private to this folder. */
#pragma once

#include "replay/spill.h"
#include "replay/stage.h"
#include "replay/weights.h"

typedef struct {
    snug_context *context;
    replay_settings settings;
    weight_cache *weights;
    const graph *built;
    const graph_site *public_sites; /* the ones that the observer knows; any length's graph has the same */
    const replay_job *job;
    const size_t *members; /* the job's rows that belong here */
    size_t count;
    spill *trail; /* NULL, or where these rows' trails lie, from `trail_base` on */
    uint64_t trail_base;
    bool trail_is_full;
    double progress_from, progress_to;
    bool takes_least; /* memory, where it is given less; only for a forecast */
} traversal_request;

bool traverse_rows(const traversal_request *request);
/* Of one row's trail, up to the start of `block`. */
uint64_t traversal_trail_bytes(const graph *built, int block);

/* How a traversal spends its memory: which blocks form a stage, and how many rows run at once. */
typedef struct {
    int *starts; /* the first block of each stage, and then the block count */
    int stage_count;
    int lanes;
    int card_rows; /* that pass the device together; 0 on the CPU */
    stage_mode mode;
    bool weights_all_fit;
    uint64_t carry_allowance; /* what may wait in memory between stages */
    product_needs products;
    uint64_t slot_bytes; /* of one row's carries between two stages */
    uint64_t row_bytes;  /* of all of its slots */
    bool resumes;        /* the stages are those of the keeper's place */
    replay_needs needs;
} schedule;

bool schedule_make(pool *memory, const traversal_request *request, schedule *out);

/* What graphs that are not in use may hold of a replay's memory. */
static inline uint64_t idle_graph_bytes(uint64_t memory) {
    return MIN(memory / 16, UINT64_C(32) << 20);
}
