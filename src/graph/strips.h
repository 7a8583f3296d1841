/* A long row passes a strip of tokens at a time through each chain of ops that treat tokens one by one, such as a
 * feed-forward layer. What only that chain touches then needs room for one strip. */
#pragma once

#include "graph/graph.h"

/* Sets each node's `chain_first`, `chain_end` and `stays_in_chain`. The blocks must be known. */
void graph_find_chains(graph *built);
