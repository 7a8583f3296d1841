#include "base/noted_file.h"

#include "base/input_watch.h"

#include <stdlib.h>
#include <string.h>

bool file_note(snug_context *context, file_role role, const char *path, const void *bytes, size_t size) {
    if (role == NOTED_INPUT && !input_watch(context, path))
        return false;
    noted_file *noted = malloc(sizeof *noted + size + strlen(path) + 1);
    if (!noted)
        return fail(context, "out of memory");
    *noted = (noted_file){context->files, role, .size = size};
    if (size)
        memcpy(noted->bytes, bytes, size);
    noted->path = memcpy(noted->bytes + size, path, strlen(path) + 1);
    context->files = noted;
    return true;
}

const noted_file *file_noted(const snug_context *context, file_role role, const char *path) {
    const noted_file *noted = context->files;
    while (noted && (noted->role != role || strcmp(noted->path, path) != 0))
        noted = noted->earlier;
    return noted;
}

void file_forget_notes(snug_context *context) {
    while (context->files) {
        noted_file *noted = context->files;
        context->files = noted->earlier;
        free(noted);
    }
}
