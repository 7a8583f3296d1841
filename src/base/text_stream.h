/* A text file or pipe of any size, a window at a time. It may be gzipped. The window holds valid UTF-8, without a
 * byte-order mark and with LF as its line ends; anything else is refused by name and line. */
#pragma once

#include "base/hash.h"

typedef struct {
    snug_context *context;
    const char *path;
    const char *bytes; /* the window, with a zero after it */
    size_t length;
    size_t line;    /* of the window's start */
    bool has_ended; /* the window holds all that is left */
    digest hash;    /* of the file as it is stored, once it has ended */
    uint64_t size;
    struct text_source *source;
} text_stream;

/* A pipe of up to `pipe_bytes` is kept, so that the command can read it again. Close the stream whatever the outcome.
 */
bool text_stream_open(snug_context *context, const char *path, uint64_t pipe_bytes, text_stream *out);
/* Borrows a string that is clean already. */
text_stream text_stream_of(snug_context *context, const char *path, const char *string);
void text_stream_close(text_stream *self);

/* Widens the window to at least so many bytes, or to the end. The window may move. */
bool text_stream_fill(text_stream *self, size_t wanted);
void text_stream_skip(text_stream *self, size_t count);
