/* Checksums of the activations that a calibration checkpoint relies on. Replay goes on writing to their file after the
 * checkpoint, so each step's part has a checksum of its own. */
#pragma once

#include "replay/replay.h"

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
