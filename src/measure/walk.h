/* Leading sides through rows, a tile at a time. Tiles follow from the rows' lengths alone, so that neither threads nor
 * memory change a product's shape, and with it the last bits. */
#pragma once

#include "measure/score.h"

/* Every side has been brought to the tile. */
typedef bool tile_visitor(void *user, const position_tile *tile);

bool walk_tiles(const score_request *request, side *const *sides, size_t count, tile_visitor *visit, void *user);

/* The most that a batch holds of hidden states, at `token_bytes` for each token. */
uint64_t walk_batch_bytes(const snug_context *context, const score_request *request, uint64_t token_bytes,
                          uint64_t cap);

/* Refuses a request that leaves nothing to score. */
bool request_check(snug_context *context, const score_request *request);
size_t request_row_count(const score_request *request);
/* The index in the panel. */
size_t request_row(const score_request *request, size_t index);
/* A group is one row, or as many short ones as share a tile. */
size_t request_group_end(const score_request *request, size_t start);
int64_t scored_positions(token_row row, int64_t from);
int64_t request_positions(const score_request *request);
int64_t longest_row(const panel *rows);
