/* One streamed request to /v1/chat/completions, timed by the server's `timings` or else by when its pieces arrive. */
#pragma once

#include "base/http.h"

typedef struct {
    double prompt_tokens; /* all of them; NaN if the server does not say */
    double cached_tokens; /* of those, the ones that it did not have to read */
    double generated_tokens;
    double prefill_seconds;
    double decode_seconds; /* from the first token to the last */
    double ended;          /* host_seconds() at the last token */
    bool has_timings;
} stream_timing;

/* Any thread may call it, with a client of its own. It stops early once another thread has failed. */
bool chat_stream(snug_context *context, http_client *client, const json_t *body, double stall_seconds,
                 stream_timing *timing);
