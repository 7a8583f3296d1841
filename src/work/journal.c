#include "work/journal.h"

#include "base/team_files.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 20 };

/* The record's bytes follow. The hash covers all that comes after it. */
typedef struct {
    char hash[64];
    journal_key key;
    uint64_t size;
} record_head;

journal_key journal_key_of(const char *format, ...) {
    journal_key key = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(key.text, sizeof key.text, format, arguments);
    va_end(arguments);
    return key;
}

static hasher start_hash(const record_head *head) {
    hasher state = {0};
    hasher_add(&state, &head->key, sizeof head->key);
    hasher_add(&state, &head->size, sizeof head->size);
    return state;
}

typedef struct {
    uint64_t offset, size;
    bool is_in_annex;
} place;

static bool remember_place(journal *self, const journal_key *key, place at) {
    json_t *value = json_pack("[I, I, b]", (json_int_t)at.offset, (json_int_t)at.size, at.is_in_annex);
    return json_object_set_new_nocheck(self->places, key->text, value) == 0 ||
           fail_out_of_memory(self->file.memory.context);
}

static bool remember(journal *self, const record_head *head, uint64_t offset) {
    return remember_place(self, &head->key, (place){offset + sizeof *head, head->size, false});
}

static bool hash_record(snug_context *context, record_head *head, const void *bytes) {
    hasher state = start_hash(head);
    hasher_add(&state, bytes, head->size);
    digest hash;
    bool ok = hasher_finish(context, &state, &hash);
    memcpy(head->hash, hash.hex, sizeof head->hash);
    return ok;
}

/* Of the bytes at `offset`, which may run past the file's end. */
static bool check_bytes(output_file *file, const record_head *head, uint64_t offset, char *chunk, bool *whole) {
    if (offset > file->size || head->size > file->size - offset || head->key.text[sizeof head->key.text - 1])
        return true;
    snug_context *context = file->memory.context;
    hasher state = start_hash(head);
    bool ok = true;
    for (uint64_t done = 0; ok && done < head->size; done += CHUNK_BYTES) {
        uint64_t step = MIN(CHUNK_BYTES, head->size - done);
        ok = context_running(context) && output_read_at(file, offset + done, chunk, step);
        hasher_add(&state, chunk, step);
    }
    digest hash;
    ok = hasher_finish(context, &state, &hash) && ok;
    *whole = ok && memcmp(hash.hex, head->hash, sizeof head->hash) == 0;
    return ok;
}

/* `*whole` stays false for a record that is cut short or damaged. */
static bool check_record(journal *self, uint64_t offset, char *chunk, record_head *head, bool *whole) {
    return self->file.size - offset < sizeof *head ||
           (output_read_at(&self->file, offset, head, sizeof *head) &&
            check_bytes(&self->file, head, offset + sizeof *head, chunk, whole));
}

/* The first record's key is the purpose, and it has no bytes. From a later offset, none is needed. */
static bool read_records(journal *self, uint64_t offset, const digest *purpose) {
    pool memory = {.context = self->file.memory.context};
    char *chunk = pool_alloc(&memory, CHUNK_BYTES, 1);
    bool ok = chunk;
    while (ok) {
        record_head head;
        bool whole = false;
        ok = check_record(self, offset, chunk, &head, &whole);
        if (!whole || (offset == 0 && purpose && strcmp(head.key.text, purpose->hex) != 0))
            break;
        ok = remember(self, &head, offset);
        offset += sizeof head + head.size;
    }
    pool_free(&memory);
    return ok && output_resize(&self->file, offset);
}

bool journal_open(snug_context *context, const char *folder, const digest *purpose, journal *out) {
    pool memory = {.context = context};
    *out = (journal){.places = json_object()};
    const char *path = pool_format(&memory, "%s/journal-%.16s", folder, purpose->hex);
    bool ok = path && output_resume(context, path, &out->file) && read_records(out, 0, purpose) &&
              (out->file.size > 0 || journal_add(out, journal_key_of("%s", purpose->hex), "", 0));
    pool_free(&memory);
    return ok;
}

void journal_close(journal *self, bool done) {
    self->file.resumable = !done && self->file.size > sizeof(record_head);
    self->annex.resumable = self->file.resumable;
    output_close(&self->annex);
    output_close(&self->file);
    json_decref(self->places);
    *self = (journal){0};
}

bool journal_gather(journal *self) {
    uint64_t known = self->file.size;
    if (!team_gather_file(self->file.memory.context, &self->file, sizeof(record_head)))
        return false;
    if (self->file.size >= known)
        return self->file.size == known || read_records(self, known, NULL);
    json_object_clear(self->places);
    return read_records(self, 0, NULL);
}

bool journal_adopt(journal *self, const char *folder, const digest *purpose) {
    pool memory = {.context = self->file.memory.context};
    journal other = {0};
    char *chunk = pool_alloc(&memory, CHUNK_BYTES, 1);
    uint64_t known = self->file.size;
    bool ok = chunk && journal_open(memory.context, folder, purpose, &other);
    for (uint64_t at = sizeof(record_head); ok && at < other.file.size; at += CHUNK_BYTES) {
        uint64_t step = MIN(CHUNK_BYTES, other.file.size - at);
        ok = output_read_at(&other.file, at, chunk, step) && output_write(&self->file, chunk, step);
    }
    ok = ok && read_records(self, known, NULL);
    journal_close(&other, ok);
    pool_free(&memory);
    return ok;
}

bool journal_add(journal *self, journal_key key, const void *bytes, uint64_t size) {
    if (!self)
        return true;
    record_head head = {.key = key, .size = size};
    bool ok = hash_record(self->file.memory.context, &head, bytes);
#pragma omp critical(journal)
    {
        uint64_t offset = self->file.size;
        ok = ok && output_write(&self->file, &head, sizeof head) && output_write(&self->file, bytes, size) &&
             remember(self, &head, offset);
    }
    return ok;
}

static place place_of(const json_t *value) {
    return (place){json_integer_value(json_array_get(value, 0)), json_integer_value(json_array_get(value, 1)),
                   json_is_true(json_array_get(value, 2))};
}

static place find(journal *self, journal_key key) {
    place found;
#pragma omp critical(journal)
    found = place_of(json_object_get(self ? self->places : NULL, key.text));
    return found;
}

uint64_t journal_size_of(journal *self, journal_key key) {
    return find(self, key).size;
}

bool journal_is_in_annex(journal *self, journal_key key) {
    return find(self, key).is_in_annex;
}

bool journal_recall(journal *self, journal_key key, void *bytes, uint64_t size) {
    place at = find(self, key);
    return size > 0 && at.size == size &&
           output_read_at(at.is_in_annex ? &self->annex : &self->file, at.offset, bytes, size);
}

/* What the journal itself holds of a record in the annex. */
typedef struct {
    record_head head;
    uint64_t layout, offset;
} pointer;

static const char POINTER_PREFIX[] = "in the annex at ";

static bool follow_pointer(journal *self, place stored, char *chunk) {
    pointer to;
    bool whole = false;
    if (stored.size != sizeof to)
        return true;
    return output_read_at(&self->file, stored.offset, &to, sizeof to) &&
           (to.layout != self->layout || check_bytes(&self->annex, &to.head, to.offset, chunk, &whole)) &&
           (!whole || remember_place(self, &to.head.key, (place){to.offset, to.head.size, true}));
}

bool journal_open_annex(journal *self, const char *path, uint64_t layout, uint64_t size) {
    pool memory = {.context = self->file.memory.context};
    char *chunk = pool_alloc(&memory, CHUNK_BYTES, 1);
    json_t *earlier = json_copy(self->places), *value;
    self->layout = layout;
    bool ok = chunk && (earlier || fail_out_of_memory(memory.context)) &&
              output_resume(memory.context, path, &self->annex) && output_resize(&self->annex, size);
    const char *key;
    json_object_foreach(earlier, key, value) {
        if (ok && strncmp(key, POINTER_PREFIX, strlen(POINTER_PREFIX)) == 0)
            ok = follow_pointer(self, place_of(value), chunk);
    }
    json_decref(earlier);
    pool_free(&memory);
    return ok;
}

bool journal_add_to_annex(journal *self, journal_key key, const void *bytes, uint64_t size, uint64_t offset) {
    pointer to = {{.key = key, .size = size}, self->layout, offset};
    bool ok = hash_record(self->file.memory.context, &to.head, bytes) &&
              output_write_at(&self->annex, offset, bytes, size) &&
              journal_add(self, journal_key_of("%s%" PRIu64, POINTER_PREFIX, offset), &to, sizeof to);
#pragma omp critical(journal)
    ok = ok && remember_place(self, &key, (place){offset, size, true});
    return ok;
}
