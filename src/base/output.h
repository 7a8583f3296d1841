/* Files that appear whole or not at all. The bytes go to a hidden, locked neighbour, which a commit renames. */
#pragma once

#include "base/pool.h"

typedef struct {
    pool memory;
    const char *path;
    const char *partial_path; /* readable before the commit */
    int descriptor;
    uint64_t size;
    bool is_open, resumable, is_scratch;
} output_file;

/* Call before the long work. Refuses a path that is one of `inputs` (NULL items are skipped) or of a result's, that
 * exists without --force, or whose folder is missing, read-only or without room for `bytes`. */
bool output_check(snug_context *context, const char *path, snug_strings inputs, uint64_t bytes);

bool output_open(snug_context *context, const char *path, output_file *file);
/* Keeps what an unfinished run wrote: `size` tells how much. Closing without a commit keeps it again. */
bool output_resume(snug_context *context, const char *path, output_file *file);
/* A second handle on such a file, which either may commit. Closing it leaves the file. */
bool output_share(const output_file *file, output_file *copy);
/* The disk that an unfinished run's file towards this path takes already. */
uint64_t output_unfinished_bytes(snug_context *context, const char *path);
/* A file with no name, in `folder` or else in snug's cache, so that not even a kill leaves it behind. It is never
 * committed; `partial_path` opens it within this process. */
bool output_open_scratch(snug_context *context, const char *folder, output_file *file);
bool output_read_at(output_file *file, uint64_t offset, void *bytes, uint64_t size);
bool output_write(output_file *file, const void *bytes, uint64_t size);
/* Bytes from file_map, which do not stay in resident memory. */
bool output_write_mapped(output_file *file, const uint8_t *bytes, uint64_t size);
/* Takes `value`, which may be NULL for lack of memory. */
bool output_write_json_line(output_file *file, snug_result *value);
/* Several threads may read and write at once, within the file's size. */
bool output_write_at(output_file *file, uint64_t offset, const void *bytes, uint64_t size);
/* Cuts the file, or extends it with zeros. */
bool output_resize(output_file *file, uint64_t size);
/* Returns once what was written would outlast a power cut. */
bool output_sync(output_file *file);
bool output_commit(output_file *file);
/* After an error none has appeared. Only a kill between two renames parts them, so the one that matters goes last. */
bool output_commit_all(output_file *files, size_t count);
/* Always call it. It discards an uncommitted file, and does nothing to a zeroed struct. */
void output_close(output_file *file);

/* Removes what an unfinished run wrote towards this path. */
void output_abandon(snug_context *context, const char *path);

/* Open, write, commit and close in one. */
bool output_save(snug_context *context, const char *path, const void *bytes, uint64_t size);
