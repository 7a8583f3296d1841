/* A running server, and one measurement of it: some streams at once, under watch. */
#pragma once

#include "speed/server_prompt.h"
#include "speed/server_watch.h"

typedef struct {
    pool memory;
    const snug_bench_options *options;
    const char *address, *key; /* as given; never printed */
    http_client *client;
    const char *model, *build;  /* NULL if unknown */
    int64_t slots, slot_length; /* 0 if unknown */
    double prefill_rate;        /* the latest seen; 0 before any */
    prompt_source prompts;
    server_watch watch;
} measured_server;

typedef struct {
    int64_t streams, prompt_tokens, generated_tokens;
} round_request;

/* Counts and rates are means over the streams. A rate is NaN where there was nothing to time. */
typedef struct {
    double prompt_tokens, cached_tokens, generated_tokens;
    double prefill_rate, decode_rate;
    double total_rate; /* of all streams, from the first token of any to the last */
    double seconds;
    bool has_timings, counts_prompt;
    load_state load;
} round_outcome;

/* Asks what it serves. Call server_close whatever the outcome. */
bool server_open(snug_context *context, const snug_bench_options *options, measured_server *server);
void server_close(measured_server *server);
bool server_round(measured_server *server, round_request request, round_outcome *outcome);
