#include "base/team_files.h"

#include "base/file.h"
#include "base/team.h"
#include "base/text.h"

#include <string.h>

enum { CHUNK_BYTES = 4 << 20 };
static const char RANK_PREFIX[] = "rank-";

static const char *tell_string(pool *memory, const char *string) {
    void *told = (void *)string;
    size_t size = string ? strlen(string) + 1 : 0;
    return team_tell_array(memory, &told, &size, 1) ? told : NULL;
}

bool team_require_same(snug_context *context, const char *what, const char *words) {
    pool memory = {.context = context};
    const char *leaders = tell_string(&memory, words);
    bool ok = leaders && (strcmp(leaders, words) == 0 ||
                          fail(context, "its %s differs from rank 0's: %.200s against %.200s", what, words, leaders));
    pool_free(&memory);
    return ok && team_meet(context);
}

static char *rank_folder(pool *memory, const char *folder, int rank) {
    return pool_format(memory, "%s/%s%d-of-%d", folder, RANK_PREFIX, rank, team_size(memory->context));
}

bool team_own_folder(pool *memory, const char *folder, const char **own, int *sharers) {
    snug_context *context = memory->context;
    *own = team_size(context) == 1 ? folder : rank_folder(memory, folder, team_rank(context));
    if (!*own || !team_meet(context) || !folder_create(context, *own) || !team_meet(context))
        return false;
    *sharers = 1;
    for (int rank = 0; rank < team_size(context); rank++) {
        const char *other = rank_folder(memory, folder, rank);
        *sharers += rank != team_rank(context) && other && file_is_folder(other);
    }
    return !memory->failed;
}

snug_strings team_stale_folders(pool *memory, const char *folder) {
    const char *ending = pool_format(memory, "-of-%d", team_size(memory->context));
    snug_strings all = list_entries(memory, folder, RANK_PREFIX);
    const char **stale = POOL_ARRAY(memory, const char *, all.count);
    size_t count = 0;
    for (size_t i = 0; !memory->failed && i < all.count; i++)
        if (!string_ends_with(all.items[i], ending))
            stale[count++] = all.items[i];
    return (snug_strings){stale, count};
}

/* From `offset` on, for rank `to` or TEAM_EVERYONE. A rank whose target is NULL drops the bytes. */
static bool append_file(snug_context *context, int from, output_file *source, uint64_t offset, int to,
                        output_file *target) {
    pool memory = {.context = context};
    bool sends = source && team_rank(context) == from, keeps = target && !sends && team_takes(context, to);
    uint64_t size = sends ? source->size - offset : 0;
    void *chunk = pool_alloc(&memory, CHUNK_BYTES, 1);
    bool ok = chunk && team_most(context, &size);
    for (uint64_t done = 0; ok && done < size; done += CHUNK_BYTES) {
        uint64_t step = MIN(CHUNK_BYTES, size - done);
        ok = (!sends || output_read_at(source, offset + done, chunk, step)) &&
             team_pass(context, from, to, chunk, step) && (!keeps || output_write(target, chunk, step));
    }
    pool_free(&memory);
    return ok;
}

bool team_gather_file(snug_context *context, output_file *file, uint64_t offset) {
    for (int rank = 1; rank < team_size(context); rank++)
        if (!append_file(context, rank, file, offset, 0, file))
            return false;
    return team_leads(context) || output_resize(file, offset);
}

const char *team_share_file(pool *memory, output_file *file, const char *folder, output_file *copy) {
    snug_context *context = memory->context;
    *copy = (output_file){0};
    if (team_size(context) == 1)
        return file->partial_path;
    /* Other machines see only what has reached the disk. */
    const char *path = !file || output_sync(file) ? tell_string(memory, file ? file->partial_path : NULL) : NULL;
    digest own = {0};
    if (!path || (file_is_ordinary(path) && !hash_file(context, path, &own, NULL)))
        return NULL;
    digest leaders = own;
    if (!team_tell(context, &leaders, sizeof leaders))
        return NULL;
    bool lacks = strcmp(own.hex, leaders.hex) != 0;
    uint64_t any_lacks = lacks;
    if (!team_most(context, &any_lacks) || (lacks && !output_open_scratch(context, folder, copy)) ||
        (any_lacks && !append_file(context, 0, file, 0, TEAM_EVERYONE, lacks ? copy : NULL)))
        return NULL;
    return lacks ? copy->partial_path : path;
}
