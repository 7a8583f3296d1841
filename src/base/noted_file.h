/* What a command remembers of its files until the next one begins. Only its own thread adds to them. */
#pragma once

#include "base/context.h"

typedef enum {
    NOTED_INPUT,  /* never to be replaced; if a result lists it, with "ROLE SHA-256" as a string */
    NOTED_OUTPUT, /* checked before the long work, and so again at its commit */
    NOTED_PIPE,   /* with what it gave, since it cannot be read twice */
    NOTED_READ,   /* with its status when it was first read: see input_watch.h */
    NOTED_HELD,   /* with the descriptor that holds its shared lock */
} file_role;

typedef struct noted_file {
    struct noted_file *earlier;
    file_role role;
    const char *path;
    bool is_input, is_released; /* of NOTED_READ */
    size_t size;
    char bytes[];
} noted_file;

/* Copies both. An input is watched from then on, and refused if it has changed since it was first read. */
bool file_note(snug_context *context, file_role role, const char *path, const void *bytes, size_t size);
/* Or NULL. */
const noted_file *file_noted(const snug_context *context, file_role role, const char *path);
/* Marks a file of the cache as in use until the command ends, where its file system has locks. */
bool file_hold(snug_context *context, const char *path);
/* By any command. True if that cannot be told. */
bool file_is_held(const char *path);
void file_forget_notes(snug_context *context);
