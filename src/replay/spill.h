/* Bytes that wait between stages: in memory while they are few, otherwise in a file. Private to this folder.
 */
#pragma once

#include "base/output.h"

typedef struct {
    pool memory;
    char *bytes;
    output_file file;
    uint64_t size; /* as given to spill_open */
} spill;

/* Call spill_close whatever the outcome. `folder` may be NULL. */
bool spill_open(snug_context *context, uint64_t size, uint64_t memory_allowed, const char *folder, spill *out);
/* A file that outlives the process, as an earlier one left it. */
bool spill_resume(snug_context *context, const char *path, spill *out);
void spill_close(spill *store);
/* Threads may use different ranges at once. */
bool spill_write(spill *store, uint64_t offset, const void *bytes, uint64_t size);
bool spill_read(spill *store, uint64_t offset, void *bytes, uint64_t size);
