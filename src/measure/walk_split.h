/* A walk whose rows the ranks share, if its request says so. The tiles are those of a process alone, and so are the
 * bytes that come of them. */
#pragma once

#include "measure/walk.h"

typedef struct {
    uint64_t position_bytes;
    /* On the rank whose sides are at the tile: `position_bytes` for each position, or NULL after fail(). */
    const void *(*make)(void *user, const position_tile *tile);
    /* On the leader, for every tile in order. */
    bool (*keep)(void *user, const position_tile *tile, const void *bytes);
    void *user;
} tile_work;

bool walk_split(const score_request *request, side *const *sides, size_t count, const tile_work *work);
/* The request narrowed to the rows that this rank would run. */
bool walk_own_rows(pool *memory, const score_request *request, score_request *out);
