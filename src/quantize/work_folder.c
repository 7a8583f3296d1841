#include "quantize/work_folder.h"

#include "base/file.h"
#include "base/host.h"
#include "base/result.h"
#include "base/team.h"
#include "base/team_files.h"
#include "base/text.h"
#include "graph/device.h"
#include "kernel/dense.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* Part of every work folder's name. Change it with the meaning of what is stored there. */
static const char WORK_FORMAT[] = "snug.curvature/2";

static const char RANK_PREFIX[] = "rank-";

static void hash_string(hasher *state, const char *string) {
    hasher_add(state, string, strlen(string) + 1);
}

static bool name_work(snug_context *context, const json_t *result, const token_row *rows, size_t count, digest *name) {
    hasher state = {0};
    const char *build[] = {WORK_FORMAT, snug_version(), snug_llama_version(), cpu_level_name(context->cpu),
                           dense_has_bf16(context) ? "bf16" : "f32"};
    for (size_t i = 0; i < COUNT_OF(build); i++)
        hash_string(&state, build[i]);
    hasher_add(&state, device_identity(context), strlen(device_identity(context)));
    const json_t *inputs = result_get(result, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *role = snug_result_string(json_array_get(inputs, i), "role");
        if (strcmp(role, "model") == 0 || strcmp(role, "imatrix") == 0)
            hash_string(&state, snug_result_string(json_array_get(inputs, i), "sha256"));
    }
    for (size_t i = 0; i < count; i++) {
        hasher_add(&state, &rows[i].length, sizeof rows[i].length);
        hasher_add(&state, rows[i].tokens, rows[i].length * sizeof(int32_t));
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
            out->path = out->own = folder;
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

static char *rank_folder(pool *memory, const char *folder, int rank) {
    return pool_format(memory, "%s/%s%d-of-%d", folder, RANK_PREFIX, rank, team_size(memory->context));
}

/* On each disk but the leader's, the first rank to come takes the lock, and with it the clearing up. */
static bool join_folder(pool *memory, const char *folder, work_folder *out) {
    snug_context *context = memory->context;
    const char *own = rank_folder(memory, folder, team_rank(context));
    if (!own || !team_meet(context) || !folder_create(context, own))
        return false;
    out->path = folder;
    out->own = own;
    if (!team_leads(context) && (out->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0 &&
        flock(out->lock, LOCK_EX | LOCK_NB) != 0) {
        close(out->lock);
        out->lock = -1;
    }
    if (!team_meet(context))
        return false;
    for (int rank = 0; rank < team_size(context); rank++) {
        const char *other = rank_folder(memory, folder, rank);
        out->sharers += rank != team_rank(context) && other && file_is_folder(other);
    }
    return !memory->failed;
}

bool work_folder_open(pool *memory, const char *root, const snug_result *result, const token_row *rows, size_t count,
                      work_folder *out) {
    snug_context *context = memory->context;
    *out = (work_folder){.sharers = 1, .is_in_cache = !root};
    digest name;
    if (!device_start(context) || !name_work(context, result, rows, count, &name) ||
        !team_require_same(context, "hash of the calibration rows", name.hex) ||
        !(root = root ? root : folder_in_cache(memory, "work")))
        return false;
    const char *folder = pool_format(memory, "%s/%.24s", root, name.hex);
    return folder && (!team_leads(context) || lock_folder(context, folder, out)) &&
           (team_size(context) == 1 || join_folder(memory, folder, out));
}

static bool adopt_other_jobs(pool *memory, const char *folder, const digest *purpose, journal *kept) {
    const char *ending = pool_format(memory, "-of-%d", team_size(memory->context));
    DIR *listing = ending ? opendir(folder) : NULL;
    bool ok = ending;
    for (const struct dirent *entry; ok && listing && (entry = readdir(listing));) {
        if (strncmp(entry->d_name, RANK_PREFIX, strlen(RANK_PREFIX)) != 0 || string_ends_with(entry->d_name, ending))
            continue;
        const char *other = pool_format(memory, "%s/%s", folder, entry->d_name);
        if ((ok = other && journal_adopt(kept, other, purpose)))
            folder_remove(other);
    }
    if (listing)
        closedir(listing);
    return ok;
}

bool work_folder_open_journal(const work_folder *self, snug_context *context, const digest *purpose, journal *out) {
    pool memory = {.context = context};
    bool leads = team_leads(context);
    bool ok = journal_open(context, leads ? self->path : self->own, purpose, out) &&
              (!leads || adopt_other_jobs(&memory, self->path, purpose, out)) && journal_gather(out);
    pool_free(&memory);
    return ok;
}

void work_folder_close(work_folder *self, bool done) {
    if (self->own != self->path)
        rmdir(self->own);
    if (self->path && self->lock >= 0) {
        if (done && self->is_in_cache)
            folder_remove(self->path);
        else
            rmdir(self->path);
        close(self->lock);
    }
    *self = (work_folder){0};
}
