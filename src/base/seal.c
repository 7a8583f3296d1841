#include "base/seal.h"

#include "base/hash.h"
#include "base/parallel.h"
#include "base/size.h"

#include <stdlib.h>
#include <string.h>

/* Also the most that a thread keeps resident. */
enum { PIECE_BYTES = 1 << 19 };

typedef struct {
    snug_context *context;
    const mapped_file *file;
    file_pieces pieces;
    int64_t first;
    _Atomic uint64_t sum;
} summing;

static uint64_t first_word(digest hash) {
    hash.hex[2 * sizeof(uint64_t)] = '\0';
    return strtoull(hash.hex, NULL, 16);
}

static bool add_piece(void *user, int64_t index, int worker) {
    (void)worker;
    summing *self = user;
    uint64_t start = self->pieces.offset + (self->first + index) * self->pieces.stride;
    uint64_t end = MIN(start + self->pieces.size, self->file->size);
    hasher state = {0};
    hasher_add(&state, &start, sizeof start);
    for (uint64_t at = start; at < end; at += PIECE_BYTES) {
        hasher_add(&state, self->file->bytes + at, MIN(PIECE_BYTES, end - at));
        file_release_pages(self->file->bytes + at, MIN(PIECE_BYTES, end - at));
    }
    digest hash;
    if (!hasher_finish(self->context, &state, &hash))
        return false;
    self->sum += first_word(hash);
    return true;
}

bool checksum_add(snug_context *context, const mapped_file *file, file_pieces pieces, int64_t first, int64_t end,
                  uint64_t *sum) {
    summing self = {context, file, pieces, first, 0};
    bool ok = parallel_for(context, end - first, add_piece, &self);
    *sum += self.sum;
    return ok;
}

static bool compute_seal(snug_context *context, const char *path, mapped_file content, uint64_t *seal) {
    const char *name = file_base_name(path);
    digest hash;
    if (!hash_bytes(context, name, strlen(name), &hash))
        return false;
    *seal = first_word(hash);
    return checksum_add(context, &content, (file_pieces){0, PIECE_BYTES, PIECE_BYTES}, 0,
                        divide_up((int64_t)content.size, PIECE_BYTES), seal);
}

bool seal_append(output_file *file) {
    snug_context *context = file->memory.context;
    mapped_file written;
    uint64_t seal = 0;
    bool ok = file_map(context, file->partial_path, &written) && compute_seal(context, file->path, written, &seal);
    file_unmap(&written);
    return ok && output_write(file, &seal, sizeof seal);
}

bool seal_check(snug_context *context, const char *path, bool *is_whole) {
    mapped_file file;
    uint64_t seal = 0;
    *is_whole = false;
    bool ok = file_map(context, path, &file);
    if (ok && file.size > sizeof seal) {
        mapped_file content = {file.bytes, file.size - sizeof seal};
        ok = compute_seal(context, path, content, &seal);
        *is_whole = ok && memcmp(file.bytes + content.size, &seal, sizeof seal) == 0;
    }
    file_unmap(&file);
    return ok;
}
