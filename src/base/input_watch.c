#include "base/input_watch.h"

#include "base/noted_file.h"

#include <fcntl.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The time of the last change of status catches a write whose time of modification was put back. */
static bool is_same_status(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           memcmp(&a->st_mtim, &b->st_mtim, sizeof a->st_mtim) == 0 &&
           memcmp(&a->st_ctim, &b->st_ctim, sizeof a->st_ctim) == 0;
}

/* Opening makes a network file system ask its server, where stat would answer from a cache. */
static int open_afresh(const char *path) {
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static bool has_changed(const noted_file *read) {
    struct stat first, now;
    memcpy(&first, read->bytes, sizeof first);
    int descriptor = open_afresh(read->path);
    bool found = (descriptor >= 0 ? fstat(descriptor, &now) : stat(read->path, &now)) == 0;
    if (descriptor >= 0)
        close(descriptor);
    return !found || !is_same_status(&first, &now);
}

static bool fail_changed(snug_context *context, const noted_file *read) {
    return fail(context, "%s was changed or removed while snug was using it; run the command again", read->path);
}

static noted_file *find_read(snug_context *context, const char *path) {
    return (noted_file *)file_noted(context, NOTED_READ, path);
}

static bool add_note(snug_context *context, file_role role, const char *path, const void *bytes, size_t size) {
    noted_file *noted = malloc(sizeof *noted + size + strlen(path) + 1);
    if (!noted)
        return fail_out_of_memory(context);
    *noted = (noted_file){context->files, role, .size = size};
    if (size)
        memcpy(noted->bytes, bytes, size);
    noted->path = memcpy(noted->bytes + size, path, strlen(path) + 1);
    context->files = noted;
    return true;
}

bool input_note_reading(snug_context *context, const char *path, int descriptor) {
    struct stat status;
    if (omp_in_parallel() || fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return true;
    const noted_file *read = find_read(context, path);
    if (!read)
        return add_note(context, NOTED_READ, path, &status, sizeof status);
    return !read->is_input || !has_changed(read) || fail_changed(context, read);
}

bool input_watch(snug_context *context, const char *path) {
    struct stat status;
    int descriptor =
        !find_read(context, path) && stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open_afresh(path) : -1;
    bool ok = descriptor < 0 || input_note_reading(context, path, descriptor);
    if (descriptor >= 0)
        close(descriptor);
    noted_file *read = find_read(context, path);
    if (!ok || !read)
        return ok;
    bool is_settled = read->is_input && read->is_released;
    read->is_input = true;
    return is_settled || !has_changed(read) || fail_changed(context, read);
}

bool file_note(snug_context *context, file_role role, const char *path, const void *bytes, size_t size) {
    return (role != NOTED_INPUT || input_watch(context, path)) && add_note(context, role, path, bytes, size);
}

void input_let_grow(snug_context *context, const char *path) {
    noted_file *read = find_read(context, path);
    if (read)
        read->is_input = read->is_released = true;
}

bool input_release(snug_context *context, const char *path) {
    noted_file *read = omp_in_parallel() ? NULL : find_read(context, path);
    if (!read)
        return true;
    read->is_released = true;
    return !read->is_input || !has_changed(read) || fail_changed(context, read);
}

static const noted_file *find_changed(const snug_context *context) {
    const noted_file *read = context->files;
    while (read && !(read->is_input && !read->is_released && has_changed(read)))
        read = read->earlier;
    return read;
}

bool inputs_unchanged(snug_context *context) {
    const noted_file *changed = find_changed(context);
    return !changed || fail_changed(context, changed);
}

bool inputs_held(snug_context *context, bool ok) {
    const noted_file *changed = find_changed(context);
    if (!changed)
        return ok;
    context_forget_error(context);
    return fail_changed(context, changed);
}
