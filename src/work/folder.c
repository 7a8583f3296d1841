#include "work/folder.h"

#include "base/file.h"
#include "base/size.h"
#include "base/team.h"
#include "base/team_files.h"
#include "device/device.h"
#include "kernel/packed.h"
#include "os/cache_folder.h"
#include "os/host.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* Part of every work folder's name. Change it with the meaning of what is stored there. */
static const char WORK_FORMAT[] = "snug.curvature/7";

static const char RESERVATION_PREFIX[] = "unfinished-fit-";

static void hash_string(hasher *state, const char *string) {
    hasher_add(state, string, strlen(string) + 1);
}

static bool name_work(snug_context *context, const work_identity *identity, digest *name) {
    hasher state = {0};
    const char *build[] = {WORK_FORMAT, snug_version(), snug_llama_version(), cpu_level_name(context->cpu),
                           rough_products_name(context)};
    for (size_t i = 0; i < COUNT_OF(build); i++)
        hash_string(&state, build[i]);
    hasher_add(&state, device_identity(context), strlen(device_identity(context)));
    for (size_t i = 0; i < identity->part_count; i++)
        hash_string(&state, identity->model_hashes[i].hex);
    if (identity->importance)
        hash_string(&state, identity->importance->hex);
    for (size_t i = 0; i < identity->row_count; i++) {
        token_row row = identity->rows[i];
        hasher_add(&state, &row.length, sizeof row.length);
        hasher_add(&state, row.tokens, row.length * sizeof(int32_t));
    }
    return hasher_finish(context, &state, name);
}

/* A run with the same inputs is making just what this one needs, so it is worth waiting for. */
static bool lock_folder(snug_context *context, const char *folder, work_folder *out) {
    for (int attempt = 0; context_running(context) && folder_create(context, folder); attempt++) {
        int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        int refusal = descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
        /* The run that held the lock may have removed the folder on its way out. */
        if (!refusal && file_is_open_as(folder, descriptor)) {
            out->path = folder;
            out->lock = descriptor;
            return true;
        }
        if (descriptor >= 0)
            close(descriptor);
        if (refusal && refusal != EWOULDBLOCK && refusal != ENOENT)
            return fail(context, "cannot lock the work folder %s: %s", folder, strerror(refusal));
        if (attempt == 0)
            context_note(context, "Waiting for another run that is using %s.", folder);
        usleep(200000);
    }
    return false;
}

/* On each disk but the leader's, the first rank to come takes the lock, and with it the clearing up. */
static void try_lock(const char *folder, work_folder *out) {
    out->path = folder;
    out->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (out->lock >= 0 && flock(out->lock, LOCK_EX | LOCK_NB) != 0) {
        close(out->lock);
        out->lock = -1;
    }
}

static const char *root_in_cache(pool *memory) {
    cache_folder cache;
    if (!cache_folder_open(memory, "work", NULL, &cache))
        return NULL;
    return cache.is_temporary
               ? fail_null(memory->context, "snug's cache cannot be written; name another folder with --work")
               : cache.writable;
}

bool work_folder_open(pool *memory, const char *root, const work_identity *identity, work_folder *out) {
    snug_context *context = memory->context;
    *out = (work_folder){.memory = memory, .is_in_cache = !root};
    digest name;
    if (!device_start(context) || !name_work(context, identity, &name) ||
        !team_require_same(context, "hash of the calibration rows", name.hex) ||
        !(root = root ? root : root_in_cache(memory)))
        return false;
    const char *folder = pool_format(memory, "%s/%.24s", root, name.hex);
    if (!folder || (team_leads(context) && !lock_folder(context, folder, out)) ||
        !team_own_folder(memory, folder, &out->own, &out->sharers))
        return false;
    if (!out->path)
        try_lock(folder, out);
    return true;
}

static bool adopt_other_jobs(pool *memory, const char *folder, const digest *purpose, journal *kept) {
    snug_strings ranks = team_stale_folders(memory, folder);
    for (size_t i = 0; i < ranks.count; i++) {
        if (!journal_adopt(kept, ranks.items[i], purpose))
            return false;
        rmdir(ranks.items[i]);
    }
    return !memory->failed;
}

bool work_folder_open_journal(work_folder *self, const char *purpose, journal *out) {
    snug_context *context = self->memory->context;
    pool memory = {.context = context};
    bool leads = team_leads(context);
    bool ok = hash_bytes(context, purpose, strlen(purpose), &self->purpose) &&
              journal_open(context, leads ? self->path : self->own, &self->purpose, out) &&
              (!leads || adopt_other_jobs(&memory, self->path, &self->purpose, out)) && journal_gather(out);
    if (ok && json_object_size(out->places) > 1)
        context_note(context, "Resuming with %s of finished work.", size_describe(out->file.size).text);
    pool_free(&memory);
    return ok;
}

bool work_folder_clear_other_jobs(const work_folder *self, snug_context *context) {
    pool memory = {.context = context};
    snug_strings ranks = self->lock >= 0 ? team_stale_folders(&memory, self->path) : (snug_strings){0};
    for (size_t i = 0; i < ranks.count; i++) {
        snug_strings files = list_entries(&memory, ranks.items[i], "");
        for (size_t k = 0; k < files.count; k++)
            if (!strstr(file_base_name(files.items[k]), "journal"))
                unlink(files.items[k]);
        rmdir(ranks.items[i]);
    }
    bool ok = !memory.failed;
    pool_free(&memory);
    return ok;
}

static const char *reservation_path(const work_folder *self) {
    return pool_format(self->memory, "%s/%s%.16s", self->path, RESERVATION_PREFIX, self->purpose.hex);
}

bool work_folder_reserve(work_folder *self) {
    return self->lock < 0 || ((self->reservation = reservation_path(self)) &&
                              output_save(self->memory->context, self->reservation, "", 0));
}

bool work_folder_is_reserved(const work_folder *self) {
    const char *path = reservation_path(self);
    return !path || file_exists(path);
}

static void clear_up(const work_folder *self, bool done) {
    if (done && self->reservation)
        unlink(self->reservation);
    size_t reservations = list_entries(self->memory, self->path, RESERVATION_PREFIX).count;
    bool holds_work = list_entries(self->memory, self->path, "").count > reservations;
    if (!self->memory->failed && (!holds_work || (done && self->is_in_cache && reservations == 0)))
        folder_remove(self->path);
}

void work_folder_close(work_folder *self, bool done) {
    if (self->own && self->own != self->path)
        rmdir(self->own);
    if (self->path && self->lock >= 0) {
        clear_up(self, done);
        close(self->lock);
    }
    *self = (work_folder){0};
}
