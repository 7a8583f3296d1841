#include "quantize/work_folder.h"

#include "base/file.h"
#include "base/host.h"
#include "base/result.h"
#include "graph/device.h"
#include "kernel/dense.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* Part of every work folder's name. Change it with the meaning of what is stored there. */
static const char WORK_FORMAT[] = "snug.curvature/2";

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

bool work_folder_open(pool *memory, const char *root, const snug_result *result, const token_row *rows, size_t count,
                      work_folder *out) {
    *out = (work_folder){.is_in_cache = !root};
    digest name;
    if (!device_start(memory->context) || !name_work(memory->context, result, rows, count, &name) ||
        !(root = root ? root : folder_in_cache(memory, "work")))
        return false;
    const char *folder = pool_format(memory, "%s/%.24s", root, name.hex);
    return folder && lock_folder(memory->context, folder, out);
}

void work_folder_close(work_folder *self, bool done) {
    if (self->path) {
        if (done && self->is_in_cache)
            folder_remove(self->path);
        else
            rmdir(self->path);
        close(self->lock);
    }
    *self = (work_folder){0};
}
