/* A checkpoint that a user named, in a folder or on the hub, on its way to a GGUF. */
#pragma once

#include "convert/conversion_cache.h"
#include "hub/hub.h"

typedef struct named_checkpoint {
    pool *memory;
    const char *work;
    hub_repository *hub; /* NULL for a user's folder */
    const char *folder;  /* from the hub, it has the small files but perhaps no weights yet */
    hub_files described, shards;
    struct named_checkpoint *base; /* of an adapter */
    conversion_key key;
    conversion_slot slot;
    cache_lock weights_lock;
} named_checkpoint;

bool checkpoint_is_listed(hub_files files);
/* From the hub it fetches the small files, and those of an adapter's base. `source` is the name as the user gave it.
 * Call named_checkpoint_close whatever the outcome. */
bool named_checkpoint_open(pool *memory, const char *source, hub_repository *hub, const char *work,
                           named_checkpoint *self);
/* The path of its GGUF in the cache. For a header alone it reads no weights, and sets `is_whole` if they are there. */
const char *named_checkpoint_cached(named_checkpoint *self, model_extent extent, bool *is_whole);

/* For a conversion to a file in the folder `destination`. Either `converted` names a GGUF that was made earlier, or the
 * weights are now on the disk. What snug cannot convert is refused before they are downloaded. */
bool named_checkpoint_fetch(named_checkpoint *self, const char *destination, const char **converted);
/* As conversion_open and checkpoint_list_files, once the weights are there. */
bool named_checkpoint_convert(const named_checkpoint *self, conversion *job);
bool named_checkpoint_list_files(const named_checkpoint *self, snug_strings *paths);
/* That file is written, and takes the place of the weights that snug downloaded. */
bool named_checkpoint_replace_with(named_checkpoint *self, const char *gguf);
/* That file also takes the place of the same GGUF in the cache, unless another command is reading it. */
bool named_checkpoint_drop_copy(named_checkpoint *self, const char *gguf);
/* Does nothing to a zeroed struct. */
void named_checkpoint_close(named_checkpoint *self);
