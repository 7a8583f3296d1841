/* Converted checkpoints, kept as converted/PLACE/STATE/NAME.gguf, and their headers alone in the same way under
 * headers/. PLACE stands for where the checkpoint is and STATE for what it holds, so a changed checkpoint is converted
 * again and its old GGUF removed. */
#pragma once

#include "base/hash.h"
#include "convert/conversion.h"
#include "os/cache_folder.h"
#include "os/cache_lock.h"

typedef struct {
    const char *place; /* a real path, or a name on the hub */
    digest state;
    const char *name;
} conversion_key;

typedef struct {
    pool *memory;
    model_extent extent;
    cache_folder cache;
    const char *place, *ending; /* the GGUF is place/ending */
    cache_lock lock;
} conversion_slot;

/* Creates nothing. */
bool conversion_cache_is_in_use(pool *memory);
/* `work` may stand in for a read-only cache. */
bool conversion_slot_open(pool *memory, const conversion_key *key, model_extent extent, const char *work,
                          conversion_slot *slot);
/* The path of the GGUF, or NULL. It may lie in another PLACE, as when two revisions have the same weights. */
const char *conversion_slot_find(const conversion_slot *slot);
/* The next two need the lock. Look again once it is held, since another run may have filled the slot. */
bool conversion_slot_lock(conversion_slot *slot);
const char *conversion_slot_fill(conversion_slot *slot, const conversion *job);
/* The path of a GGUF that takes room in this very slot, and that no command is reading; or NULL. */
const char *conversion_slot_idle_copy(const conversion_slot *slot);
/* Lets a GGUF outside the cache serve as the conversion, for as long as it stays as it is. */
bool conversion_slot_point_to(conversion_slot *slot, const char *gguf);
/* Does nothing to a zeroed struct. */
void conversion_slot_close(conversion_slot *slot);
