#include "base/noted_file.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
        if (noted->role == NOTED_HELD) {
            int descriptor = -1;
            memcpy(&descriptor, noted->bytes, sizeof descriptor);
            close(descriptor);
        }
        free(noted);
    }
}
