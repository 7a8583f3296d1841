/* The records of JSON Lines or of a JSON list, found one at a time, and parsed only on request. Start with
 * `json_stream records = {.texts = texts, .text = stream}`. */
#pragma once

#include "panel/corpus.h"

typedef struct {
    corpus *texts;
    text_stream *text;
    size_t length; /* of the record that starts the window; 0 after the last */
    size_t count;  /* that have been found */
    bool is_in_list, is_broken;
} json_stream;

/* Steps to the next record. */
bool json_stream_next(json_stream *self);
/* The caller owns it. */
json_t *json_stream_parse(const json_stream *self);
/* The first record, without moving the stream. NULL, and no error, if the window does not start with one. */
json_t *json_stream_peek(const text_stream *stream);
