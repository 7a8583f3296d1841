/* A calibration in mid-course: replay's place, and the running sums of the sites under way. Private to the curvature
 * files. */
#pragma once

#include "base/output.h"
#include "curvature/sums.h"
#include "work/folder.h"

/* A site is `wanted` until its curvature file is written, and has sums only while its stage runs. */
typedef struct {
    const char *path;
    int site_count;
    const bool *wanted;
    site_sums *sums;
    int64_t rows; /* that this rank runs */
    mapped_file saved;
} curvature_checkpoint;

/* Adds up all ranks' sums for a rank or TEAM_EVERYONE: just what a checkpoint would hold. */
bool site_sums_join(site_sums *sums, int owner);

/* Whether the checkpoint, and the activations beside it, are as they were saved. The rest take that for granted. */
bool curvature_checkpoint_check(snug_context *context, const char *path, int64_t rows, bool *is_whole);
/* Leaves `place` at the start unless there is a checkpoint that covers every wanted site. */
bool curvature_checkpoint_open(snug_context *context, curvature_checkpoint *self, replay_place *place);
/* After site_sums_start: puts back what the site had summed, if anything. */
bool curvature_checkpoint_restore(snug_context *context, curvature_checkpoint *self, int site);
bool curvature_checkpoint_save(snug_context *context, curvature_checkpoint *self, const replay_place *place);
void curvature_checkpoint_close(curvature_checkpoint *self);

/* Removes what is damaged of an earlier run's work. All ranks call it, each with the number of rows that it runs. */
bool work_remove_damaged(snug_context *context, const work_folder *work, int site_count, int64_t own_rows);

/* Checksums of the activations that a calibration checkpoint relies on. Replay goes on writing to their file after the
 * checkpoint, so each step's part has a checksum of its own. */

/* Plain bytes, fit to store. Zeros mean the start. */
typedef struct {
    int64_t step, rows_done; /* how far the sums reach */
    uint64_t sums[2 * REPLAY_MAX_STAGES];
} activation_checksums;

/* Adds what replay has written since the last call. It must be called at every step's end. */
bool activations_sum(snug_context *context, const char *folder, int64_t rows, const replay_place *place,
                     activation_checksums *self);
/* Only a failure to find out is an error. */
bool activations_check(snug_context *context, const char *folder, int64_t rows, const replay_place *place,
                       const activation_checksums *stored, bool *are_whole);
