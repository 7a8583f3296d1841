#include "base/noted_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

const noted_file *file_noted(const snug_context *context, file_role role, const char *path) {
    const noted_file *noted = context->files;
    while (noted && (noted->role != role || strcmp(noted->path, path) != 0))
        noted = noted->earlier;
    return noted;
}

/* Or -1. */
static int open_locked(const char *path, int lock) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || flock(descriptor, lock | LOCK_NB) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

bool file_hold(snug_context *context, const char *path) {
    int descriptor = open_locked(path, LOCK_SH);
    if (descriptor < 0 || file_note(context, NOTED_HELD, path, &descriptor, sizeof descriptor))
        return true;
    close(descriptor);
    return false;
}

bool file_is_held(const char *path) {
    int descriptor = open_locked(path, LOCK_EX);
    return descriptor < 0 || close(descriptor) != 0;
}

void file_forget_notes(snug_context *context) {
    while (context->files) {
        noted_file *noted = context->files;
        context->files = noted->earlier;
        if (noted->role == NOTED_HELD) {
            int descriptor = -1;
            memcpy(&descriptor, noted->bytes, sizeof descriptor);
            close(descriptor);
        }
        free(noted);
    }
}
