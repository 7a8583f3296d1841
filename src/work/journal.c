#include "work/journal.h"

#include "base/team_files.h"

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

static bool remember(journal *self, const record_head *head, uint64_t offset) {
    json_t *place = json_pack("[I, I]", (json_int_t)offset + (json_int_t)sizeof *head, (json_int_t)head->size);
    return json_object_set_new_nocheck(self->places, head->key.text, place) == 0 ||
           fail_out_of_memory(self->file.memory.context);
}

/* `*whole` stays false for a record that is cut short or damaged. */
static bool check_record(journal *self, uint64_t offset, char *chunk, record_head *head, bool *whole) {
    uint64_t left = self->file.size - offset;
    if (left < sizeof *head)
        return true;
    if (!output_read_at(&self->file, offset, head, sizeof *head))
        return false;
    if (head->size > left - sizeof *head || head->key.text[sizeof head->key.text - 1])
        return true;
    snug_context *context = self->file.memory.context;
    hasher state = start_hash(head);
    bool ok = true;
    for (uint64_t done = 0; ok && done < head->size; done += CHUNK_BYTES) {
        uint64_t step = MIN(CHUNK_BYTES, head->size - done);
        ok = context_running(context) && output_read_at(&self->file, offset + sizeof *head + done, chunk, step);
        hasher_add(&state, chunk, step);
    }
    digest hash;
    ok = hasher_finish(context, &state, &hash) && ok;
    *whole = ok && memcmp(hash.hex, head->hash, sizeof head->hash) == 0;
    return ok;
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
    hasher state = start_hash(&head);
    hasher_add(&state, bytes, size);
    digest hash;
    bool ok = hasher_finish(self->file.memory.context, &state, &hash);
    memcpy(head.hash, hash.hex, sizeof head.hash);
#pragma omp critical(journal)
    {
        uint64_t offset = self->file.size;
        ok = ok && output_write(&self->file, &head, sizeof head) && output_write(&self->file, bytes, size) &&
             remember(self, &head, offset);
    }
    return ok;
}

static uint64_t find(journal *self, journal_key key, uint64_t *offset) {
    uint64_t size = 0;
#pragma omp critical(journal)
    {
        const json_t *place = json_object_get(self ? self->places : NULL, key.text);
        *offset = json_integer_value(json_array_get(place, 0));
        size = json_integer_value(json_array_get(place, 1));
    }
    return size;
}

uint64_t journal_size_of(journal *self, journal_key key) {
    uint64_t offset = 0;
    return find(self, key, &offset);
}

bool journal_recall(journal *self, journal_key key, void *bytes, uint64_t size) {
    uint64_t offset = 0;
    return size > 0 && find(self, key, &offset) == size && output_read_at(&self->file, offset, bytes, size);
}
