#pragma once

#include "graph/graph.h"

/* Makes one op of each softmax(Q Kᵀ) V. The nodes before it are dropped later, unless something else reads them. */
void graph_fuse_attention(graph *built);
/* Writes out the masks that some other op reads, once it is known which nodes run. */
bool graph_write_masks(graph *built);
