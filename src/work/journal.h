/* Finished pieces of work, by key, in a file that only grows. Each record carries its hash, so whatever a kill or a
 * power cut leaves, the whole records before it count and the rest is dropped. Threads may share a journal. */
#pragma once

#include "base/hash.h"
#include "base/output.h"

typedef struct {
    output_file file;
    snug_result *places; /* by key: [offset, size, whether in the annex] */
    output_file annex;   /* see journal_open_annex */
    uint64_t layout;
} journal;

typedef struct {
    char text[112];
} journal_key;

journal_key journal_key_of(const char *format, ...) PRINTF_LIKE(1);

/* Each `purpose` has a file of its own, which keeps what earlier runs recorded. Call journal_close whatever the
 * outcome. */
bool journal_open(snug_context *context, const char *folder, const digest *purpose, journal *out);
/* Once the work is `done`, the file is removed. */
void journal_close(journal *self, bool done);

/* Moves every other rank's records to the leader's journal. All ranks call it. */
bool journal_gather(journal *self);
/* Takes in the records of the journal of this purpose in another folder, and removes that. */
bool journal_adopt(journal *self, const char *folder, const digest *purpose);

/* The unfinished file towards `path` may hold records' bytes in the journal's stead, where they belong in that file.
 * What an earlier run put there for the same `layout` counts again, if it is whole. It stays until the work is done. */
bool journal_open_annex(journal *self, const char *path, uint64_t layout, uint64_t size);
bool journal_add_to_annex(journal *self, journal_key key, const void *bytes, uint64_t size, uint64_t offset);
bool journal_is_in_annex(journal *self, journal_key key);

/* A NULL journal keeps nothing and holds nothing. */
bool journal_add(journal *self, journal_key key, const void *bytes, uint64_t size);
/* 0 without such a record. */
uint64_t journal_size_of(journal *self, journal_key key);
/* False unless there is such a record of this size. Only a failed read is an error. */
bool journal_recall(journal *self, journal_key key, void *bytes, uint64_t size);
