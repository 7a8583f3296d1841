/* Reading files, and the folders that snug keeps. */
#pragma once

#include "base/pool.h"

/* A pass over mapped bytes keeps this many resident. */
enum { MAPPED_STEP = 8 << 20 };

typedef struct {
    const uint8_t *bytes; /* NULL for an empty file */
    uint64_t size;
} mapped_file;

bool file_map(snug_context *context, const char *path, mapped_file *file);
void file_unmap(mapped_file *file);
/* Lets mapped bytes leave resident memory. They stay readable. Only for bytes from file_map. */
void file_release_pages(const void *bytes, uint64_t size);

/* All of a text of at most `limit` bytes, as text_stream.h reads it, ending in a zero. `length` may be NULL. */
char *file_read_text(pool *memory, const char *path, uint64_t limit, size_t *length);

/* For telling a file's kind: its first bytes, and how many. Zero for all but a readable ordinary file, so a pipe is
 * left unread. */
size_t file_peek(const char *path, void *bytes, size_t capacity);
/* A pipe, gzip, or text in UTF-16. A peek tells nothing of it, so hand it to file_read_text, which reads it or says why
 * not.
 */
bool file_hides_kind(const char *path);

bool file_exists(const char *path);
/* Neither a folder, a pipe nor a device. */
bool file_is_ordinary(const char *path);
bool file_is_folder(const char *path);
/* Whether `path` still names the file that `descriptor` has open. */
bool file_is_open_as(const char *path, int descriptor);
bool file_shares_disk(const char *path, const char *other);
/* What follows the last slash. */
const char *file_base_name(const char *path);
/* The same for a path that may be a folder's: final slashes stay with the name. */
const char *file_last_name(const char *path);
/* What comes before the last slash, or ".". */
char *file_parent(pool *memory, const char *path);
/* A plan's paths start at its project's root, which is its folder or up to three above; failing that, the file may lie
 * beside it. NULL where there is none, and then only a lack of memory is an error. */
const char *file_named_by_plan(pool *memory, const char *plan, const char *named);

/* The paths of what lies in `folder` under a name that starts with `prefix`, in no order. None if the folder cannot be
 * read, or if the pool has failed. */
snug_strings list_entries(pool *memory, const char *folder, const char *prefix);
/* With its parents. */
bool folder_create(snug_context *context, const char *path);
/* With all that is in it. Links are not followed. */
void folder_remove(const char *path);
/* snug/NAME under XDG_CACHE_HOME or ~/.cache. NULL, without an error, if neither is set. */
char *path_in_cache(pool *memory, const char *name);
/* The same, created. */
char *folder_in_cache(pool *memory, const char *name);
bool folder_require_space(snug_context *context, const char *folder, uint64_t bytes);
