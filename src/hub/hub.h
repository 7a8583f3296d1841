/* One commit of a repository on the hub. Files are looked for in every store, and written only to snug's own, which is
 * hub/OWNER/NAME in its cache. The store of the hub's own client has the first three of these too:
 *
 *     blobs/HASH             each file once, verified
 *     snapshots/COMMIT/NAME  a link to its blob, in whichever store
 *     refs/REVISION          the last commit from which weights were had
 *     seen/REVISION          the last commit that the hub named
 *     trees/COMMIT.json      the hub's listing
 *     headers/COMMIT/NAME    the start of a file */
#pragma once

#include "hub/client.h"
#include "hub/name.h"
#include "os/cache_folder.h"
#include "os/cache_lock.h"

enum { HUB_MAX_STORES = 3, HUB_MAX_CACHED_COMMITS = 2 * HUB_MAX_STORES };

typedef struct {
    pool *memory;
    hub_name name;
    hub_client client;
    cache_folder cache;
    const char *stores[HUB_MAX_STORES]; /* the first is snug's own */
    size_t store_count;

    const char *commit; /* NULL after a failure, if neither the hub nor a store knew the name */
    const char *folder; /* its snapshot in snug's own store */
    hub_files files;

    const char *offline_cause; /* NULL while the hub answers */
    const char *cached_commits[HUB_MAX_CACHED_COMMITS];
    size_t cached_count, cached_tried;
} hub_repository;

/* `work` may stand in for a read-only cache. Call hub_close whatever the outcome. */
bool hub_open(pool *memory, const hub_name *name, const char *work, hub_repository *self);
/* After a failure without the hub: turns to the next commit that a store has for the revision, and forgets the error.
 * False if there is none. */
bool hub_try_another_commit(hub_repository *self);
/* Once the weights of this commit can be had from the disk. */
bool hub_keep_revision(hub_repository *self);
void hub_close(hub_repository *self);

/* A snapshot, of any store, that has all these files. Or NULL. */
const char *hub_snapshot_with(const hub_repository *self, hub_files files);
/* Whether any store has the file. */
bool hub_has(const hub_repository *self, const hub_file *file);
/* Puts the file in self->folder. */
bool hub_fetch_small(hub_repository *self, const hub_file *file);
/* The same, once it is sure that the cache has room for the files, and the folder `destination` for `made_bytes`.
 * `destination` may be NULL. */
bool hub_fetch_weights(hub_repository *self, hub_files files, const char *destination, uint64_t made_bytes);
/* Held from a fetch to a discard. Runs wait for each other if they name the same first file. */
bool hub_lock_weights(hub_repository *self, hub_files files, cache_lock *lock);
/* Removes what snug itself has downloaded of these files. */
void hub_discard(hub_repository *self, hub_files files);

/* As model_header_length. */
typedef bool hub_header_length(snug_context *context, const uint8_t *bytes, uint64_t size, uint64_t *length);
/* The path of a file that starts with the header. It has the file's own name, and lies beside its fellows. */
const char *hub_fetch_header(hub_repository *self, const hub_file *file, hub_header_length *length_of);
