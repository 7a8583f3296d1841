/* The files of one commit. */
#pragma once

#include "base/pool.h"

#include <jansson.h>

enum { HUB_COMMIT_DIGITS = 40, HUB_MAX_FILES = 100000 };

typedef struct {
    const char *name; /* it has passed hub_path_is_plain */
    uint64_t bytes;
    /* SHA-256 of the bytes, or the 40 digits of git's SHA-1 of the blob. NULL where the hub hides it, or a cache has
     * lost it. */
    const char *hash;
} hub_file;

typedef struct {
    hub_file *items;
    size_t count;
} hub_files;

bool hub_is_commit(const char *string);

/* Adds the files among the entries of the hub's tree. */
bool hub_files_add_entries(pool *memory, const json_t *entries, hub_files *files);
/* Adds what lies in a snapshot of a cache. */
bool hub_files_add_folder(pool *memory, const char *folder, hub_files *files);
bool hub_files_add(pool *memory, const hub_file *file, hub_files *files);
/* Or NULL. */
const hub_file *hub_files_find(hub_files files, const char *name);
uint64_t hub_files_bytes(hub_files files);
