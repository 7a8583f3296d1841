/* A stage is a run of blocks that a row passes through in one go. Its layout gives each root's value and gradient a
 * place in an arena, shared with others that are not alive at the same time. Private to this folder. */
#pragma once

#include "graph/graph.h"
#include "replay/replay.h"

typedef enum {
    STAGE_FORWARD,
    STAGE_TAPPED,  /* the inputs of sites outlast the stage */
    STAGE_REVERSE, /* forwards and then backwards; the sites' gradients outlast it too */
} stage_mode;

typedef struct {
    const graph *built;
    stage_mode mode;
    int first_block, end_block;
    int first_node, end_node;
    uint64_t *value_at, *gradient_at; /* by root */
    uint64_t arena_bytes;
} stage;

bool stage_lay_out(pool *memory, const graph *built, int first_block, int end_block, stage_mode mode, stage *out);

/* The other modes keep what a chain computes, for taps and gradients. */
static inline bool stage_takes_strips(const stage *part, const graph_node *node) {
    return part->mode == STAGE_FORWARD && node->chain_end > 0;
}

static inline bool stage_holds_site(const stage *part, const graph_site *entry) {
    return entry->block >= part->first_block && entry->block < part->end_block;
}
