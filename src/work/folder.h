/* A folder for unfinished work that belongs to one set of inputs, and to one run at a time. Ranks all use
 * the same path, whether or not it leads to the same disk, and each has a folder of its own within. */
#pragma once

#include "base/result.h"
#include "format/model_file.h"
#include "format/token_row.h"
#include "work/journal.h"

typedef struct {
    const char *path; /* NULL until it is locked */
    const char *own;  /* this rank's; `path` for a process alone */
    int sharers;      /* ranks whose folders lie in this one */
    int lock;         /* -1 where another rank holds it */
    bool is_in_cache;
    const char *reservation; /* the file that marks this fit as unfinished, or NULL */
    digest purpose;          /* of its journal */
    pool *memory;            /* borrowed */
} work_folder;

/* With the build, these name the folder. */
typedef struct {
    const digest *model_hashes;
    size_t part_count;
    const digest *importance; /* may be NULL */
    const token_row *rows;
    size_t row_count;
} work_identity;

/* Within `root`, or snug's cache if that is NULL. */
bool work_folder_open(pool *memory, const char *root, const work_identity *identity, work_folder *out);
/* The leader's lies in `path`, and takes in what ranks of a job of another size left. Every record depends on the
 * folder's identity and on `purpose`. Whatever else one depends on belongs in its key. */
bool work_folder_open_journal(work_folder *self, const char *purpose, journal *out);
/* Once the curvature is whole: removes the checkpoints of ranks of a job of another size. */
bool work_folder_clear_other_jobs(const work_folder *self, snug_context *context);

/* Marks the folder as needed by a fit with a journal of the same purpose, until such a fit is done. */
bool work_folder_reserve(work_folder *self);
bool work_folder_is_reserved(const work_folder *self);
/* Once the work is `done`, a folder in the cache is removed, unless another fit has reserved it. Takes a zeroed one
 * too. */
void work_folder_close(work_folder *self, bool done);
