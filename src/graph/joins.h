/* A join is a product whose output is added into the residual stream, as those that end attention and a feed-forward
 * network are. Only src/replay uses it. */
#pragma once

#include "graph/graph.h"

typedef struct {
    const model_tensor *weight;
    int block;
    int product, sum; /* nodes */
    float gain;       /* of the product's output, within the sum */
} graph_join;

/* In the order in which they run. */
const graph_join *graph_find_joins(pool *memory, const graph *built, int *count);
