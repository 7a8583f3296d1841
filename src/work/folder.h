/* A folder for unfinished work that belongs to one set of inputs, and to one run at a time. Ranks all use
 * the same path, whether or not it leads to the same disk, and each has a folder of its own within. */
#pragma once

#include "base/pool.h"
#include "format/token_row.h"
#include "work/journal.h"

typedef struct {
    const char *path; /* NULL until it is locked */
    const char *own;  /* this rank's; `path` for a process alone */
    int sharers;      /* ranks whose folders lie in this one */
    int lock;         /* -1 where another rank holds it */
    bool is_in_cache;
    const char *reservation; /* the file that marks this fit as unfinished, or NULL */
    pool *memory;            /* borrowed */
} work_folder;

/* Within `root`, or snug's cache if that is NULL. The name comes from the build, the result's inputs of the roles
 * "model" and "imatrix", and the calibration rows. */
bool work_folder_open(pool *memory, const char *root, const snug_result *result, const token_row *rows, size_t count,
                      work_folder *out);
/* The leader's lies in `path`, and takes in what ranks of a job of another size left. */
bool work_folder_open_journal(const work_folder *self, snug_context *context, const digest *purpose, journal *out);
/* Once the curvature is whole: removes the checkpoints of ranks of a job of another size. */
bool work_folder_clear_other_jobs(const work_folder *self, snug_context *context);

/* Marks the folder as needed by a fit with a journal of this purpose, until such a fit is done. */
bool work_folder_reserve(work_folder *self, const digest *purpose);
bool work_folder_is_reserved(const work_folder *self, const digest *purpose);
/* Once the work is `done`, a folder in the cache is removed, unless another fit has reserved it. Takes a zeroed one
 * too. */
void work_folder_close(work_folder *self, bool done);
