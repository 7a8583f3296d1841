#include "base/output.h"

#include "base/file.h"
#include "base/input_watch.h"
#include "base/noted_file.h"
#include "base/output_partial.h"
#include "os/cache_folder.h"
#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_same_file(const struct stat *status, const char *path) {
    struct stat other;
    return path && stat(path, &other) == 0 && other.st_dev == status->st_dev && other.st_ino == status->st_ino;
}

static bool is_an_input(const snug_context *context, const struct stat *status, snug_strings inputs) {
    bool found = false;
    for (size_t i = 0; i < inputs.count; i++)
        found = found || is_same_file(status, inputs.items[i]);
    for (const noted_file *noted = context->files; noted; noted = noted->earlier)
        found = found || (noted->role == NOTED_INPUT && is_same_file(status, noted->path));
    return found;
}

static bool may_replace(snug_context *context, const char *path, snug_strings inputs) {
    struct stat status;
    if (stat(path, &status) != 0)
        return (errno == ENOENT && *path) || fail(context, "cannot write '%s': %s", path, strerror(errno));
    if (is_an_input(context, &status, inputs))
        return fail(context, "the output %s is also an input; choose another name", path);
    if (!S_ISREG(status.st_mode))
        return fail(context, "the output %s is not an ordinary file; choose another name", path);
    return context->settings.force || fail(context, "%s exists; add --force to replace it", path);
}

bool output_check(snug_context *context, const char *path, snug_strings inputs, uint64_t bytes) {
    pool memory = {.context = context};
    const char *folder = file_parent(&memory, path);
    bool ok = folder && may_replace(context, path, inputs) &&
              (access(folder, W_OK) == 0 || fail(context, "cannot write in %s: %s", folder, strerror(errno))) &&
              folder_require_space(context, folder, bytes - MIN(output_unfinished_bytes(context, path), bytes)) &&
              file_note(context, NOTED_OUTPUT, path, NULL, 0);
    pool_free(&memory);
    return ok;
}

static bool fail_writing(output_file *file) {
    return fail(file->memory.context, "cannot write %s: %s", file->path, strerror(errno));
}

char *output_partial_path(pool *memory, const char *path) {
    const char *name = file_base_name(path);
    return pool_format(memory, "%.*s.%.230s.snug-partial", (int)(name - path), path, name);
}

bool output_resume(snug_context *context, const char *path, output_file *file) {
    *file = (output_file){.memory = {.context = context}, .resumable = true};
    file->path = pool_format(&file->memory, "%s", path);
    file->partial_path = output_partial_path(&file->memory, path);
    if (!file->path || !file->partial_path)
        return false;
    int descriptor = open(file->partial_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor < 0)
        return fail_writing(file);
    /* The lock's last holder may have renamed this very file between our open and our lock. */
    struct stat status;
    int cause = flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (cause || fstat(descriptor, &status) != 0 || !file_is_open_as(file->partial_path, descriptor)) {
        close(descriptor);
        return cause && cause != EWOULDBLOCK ? fail(context, "cannot lock %s: %s", path, strerror(cause))
                                             : fail(context, "another run is writing %s", path);
    }
    file->descriptor = descriptor;
    file->size = status.st_size;
    file->is_open = true;
    return true;
}

bool output_open(snug_context *context, const char *path, output_file *file) {
    bool ok = output_resume(context, path, file);
    file->resumable = false;
    return ok && output_resize(file, 0);
}

bool output_share(const output_file *file, output_file *copy) {
    *copy = (output_file){.memory = {.context = file->memory.context}, .size = file->size, .is_scratch = true};
    copy->path = pool_format(&copy->memory, "%s", file->path);
    copy->partial_path = pool_format(&copy->memory, "%s", file->partial_path);
    if (copy->memory.failed)
        return false;
    copy->descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    return (copy->is_open = copy->descriptor >= 0) || fail_writing(copy);
}

uint64_t output_unfinished_bytes(snug_context *context, const char *path) {
    pool memory = {.context = context};
    const char *partial = output_partial_path(&memory, path);
    struct stat status;
    uint64_t bytes = partial && lstat(partial, &status) == 0 ? (uint64_t)status.st_blocks * 512 : 0;
    pool_free(&memory);
    return bytes;
}

bool output_open_scratch(snug_context *context, const char *folder, output_file *file) {
    *file = (output_file){.memory = {.context = context}, .is_scratch = true};
    folder = folder ? folder : cache_scratch_folder(&file->memory);
    char *path = folder ? pool_format(&file->memory, "%s/snug-XXXXXX", folder) : NULL;
    if (!path)
        return false;
    file->path = path;
    file->descriptor = mkostemp(path, O_CLOEXEC);
    if (file->descriptor < 0)
        return fail_writing(file);
    unlink(path);
    file->is_open = true;
    file->partial_path = pool_format(&file->memory, "%s", descriptor_path(file->descriptor).text);
    return file->partial_path;
}

bool output_read_at(output_file *file, uint64_t offset, void *bytes, uint64_t size) {
    for (uint64_t done = 0; done < size;) {
        ssize_t got = pread(file->descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (got == 0 || (got < 0 && errno != EINTR))
            return fail(file->memory.context, "cannot read %s back: %s", file->path,
                        got ? strerror(errno) : "too short");
        done += MAX(got, 0);
    }
    return true;
}

bool output_write_json_line(output_file *file, snug_result *value) {
    char *line = json_dumps(value, JSON_COMPACT);
    bool ok = line ? output_write(file, line, strlen(line)) && output_write(file, "\n", 1)
                   : fail_out_of_memory(file->memory.context);
    free(line);
    json_decref(value);
    return ok;
}

bool output_write_at(output_file *file, uint64_t offset, const void *bytes, uint64_t size) {
    /* These bytes outlast a kill, without a commit. */
    if (file->resumable && !inputs_unchanged(file->memory.context))
        return false;
    for (uint64_t done = 0; done < size;) {
        ssize_t written = pwrite(file->descriptor, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return fail_writing(file);
        done += MAX(written, 0);
    }
    if (offset + size > file->size)
        file->size = offset + size;
    return true;
}

bool output_write(output_file *file, const void *bytes, uint64_t size) {
    return output_write_at(file, file->size, bytes, size);
}

bool output_write_mapped(output_file *file, const uint8_t *bytes, uint64_t size) {
    bool ok = true;
    for (uint64_t at = 0; ok && at < size; at += MAPPED_STEP) {
        uint64_t length = MIN(MAPPED_STEP, size - at);
        ok = context_running(file->memory.context) && output_write(file, bytes + at, length);
        file_release_pages(bytes + at, length);
    }
    return ok;
}

bool output_resize(output_file *file, uint64_t size) {
    file->size = size;
    return ftruncate(file->descriptor, (off_t)size) == 0 || fail_writing(file);
}

bool output_sync(output_file *file) {
    return fsync(file->descriptor) == 0 || fail_writing(file);
}

/* If a later one cannot take its name, this one gives its own up again, unless it has replaced a file. */
static bool rename_all(output_file *file, const output_file *end) {
    if (file == end)
        return true;
    bool is_new = !file_exists(file->path);
    if (rename(file->partial_path, file->path) != 0)
        return fail_writing(file);
    close(file->descriptor);
    file->is_open = false;
    if (rename_all(file + 1, end))
        return true;
    if (is_new)
        unlink(file->path);
    return false;
}

/* Another run may have taken the name during the long work. */
static bool name_is_still_free(const output_file *file) {
    snug_context *context = file->memory.context;
    return !file_noted(context, NOTED_OUTPUT, file->path) || may_replace(context, file->path, (snug_strings){0});
}

bool output_commit_all(output_file *files, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!context_running(files[i].memory.context) || !output_sync(&files[i]) || !name_is_still_free(&files[i]))
            return false;
    return count == 0 || (inputs_unchanged(files->memory.context) && rename_all(files, files + count));
}

bool output_commit(output_file *file) {
    return output_commit_all(file, 1);
}

void output_close(output_file *file) {
    if (file->is_open) {
        /* Once a shared file is committed, the name may be another run's. */
        if (!file->is_scratch && (!file->resumable || file->size == 0) &&
            file_is_open_as(file->partial_path, file->descriptor))
            unlink(file->partial_path);
        close(file->descriptor);
    }
    pool_free(&file->memory);
    *file = (output_file){0};
}

void output_abandon(snug_context *context, const char *path) {
    pool memory = {.context = context};
    const char *partial = output_partial_path(&memory, path);
    if (partial)
        unlink(partial);
    pool_free(&memory);
}

bool output_save(snug_context *context, const char *path, const void *bytes, uint64_t size) {
    output_file file;
    bool ok = output_open(context, path, &file) && output_write(&file, bytes, size) && output_commit(&file);
    output_close(&file);
    return ok;
}
