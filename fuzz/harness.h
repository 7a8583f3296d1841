/* A harness gives one input to a parser, and then uses what was accepted as a command would. */
#pragma once

#include "base/pool.h"

#include <jansson.h>

typedef struct {
    snug_context *context;
    pool *memory;
    const char *path;  /* a file that holds the bytes */
    const char *bytes; /* with a zero after them */
    size_t size;
} input;

typedef struct {
    const char *name;
    void (*read)(const input *in);
    const char *path;
} harness;

/* Of the activations that seeds.c leaves in stopped.d. */
enum { KEPT_ROWS = 2 };

/* Each ends with {0}. */
extern const harness FILE_HARNESSES[], FOLDER_HARNESSES[], REPLY_HARNESSES[], SEALED_HARNESSES[], WORD_HARNESSES[];

/* A string as it is, and anything else as JSON. */
const char *value_as_text(pool *memory, const json_t *value);
void write_file(const char *path, const void *bytes, size_t size);
