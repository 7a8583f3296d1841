/* A checkpoint from the hub, kept in snug's cache under hub/OWNER/NAME:
 *
 *     blobs/HASH             each file once, verified
 *     snapshots/COMMIT/NAME  a link to its blob
 *     refs/REVISION          the commit, written once all of its files are there */
#pragma once

#include "base/pool.h"

typedef struct {
    const char *folder; /* in the cache */
    const char *commit;
    bool named_a_model; /* on failure: whether the hub or the cache knew the name at all */
} hub_snapshot;

/* Whether `source` reads OWNER/NAME or OWNER/NAME@REVISION. */
bool hub_is_name(const char *source);
/* Before it downloads the weights it refuses a model that snug cannot convert, and a lack of room for both the weights
 * and their GGUF in the folder `destination`. */
bool hub_fetch(pool *memory, const char *source, const char *destination, hub_snapshot *snapshot);
