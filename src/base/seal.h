/* Checksums that show damage to files which snug keeps for itself. They are quick, since pieces are hashed on all
 * cores, and are no defence against forgery. */
#pragma once

#include "base/file.h"
#include "base/output.h"

/* Every `stride` bytes of a mapped file, from `offset` on, a piece of `size` bytes begins. The file's end cuts it. */
typedef struct {
    uint64_t offset, stride, size;
} file_pieces;

/* Adds the pieces from `first` up to `end` to a checksum. Adding them in several calls gives the same sum. */
bool checksum_add(snug_context *context, const mapped_file *file, file_pieces pieces, int64_t first, int64_t end,
                  uint64_t *sum);

/* Appends a checksum of the file's bytes and its base name. */
bool seal_append(output_file *file);
/* Whether the file at `path` ends in its right checksum. Only a failure to find out is an error. */
bool seal_check(snug_context *context, const char *path, bool *is_whole);
