/* A folder for unfinished work that belongs to one set of inputs, and to one run at a time. */
#pragma once

#include "base/pool.h"
#include "format/token_row.h"

typedef struct {
    const char *path; /* NULL until it is locked */
    int lock;
    bool is_in_cache;
} work_folder;

/* Within `root`, or snug's cache if that is NULL. The name comes from the build, the result's inputs of the roles
 * "model" and "imatrix", and the calibration rows. */
bool work_folder_open(pool *memory, const char *root, const snug_result *result, const token_row *rows, size_t count,
                      work_folder *out);
/* Once the work is `done`, a folder in the cache is removed. Takes a zeroed one too. */
void work_folder_close(work_folder *self, bool done);
