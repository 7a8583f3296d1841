/* Looking for other users' requests on a llama-server. /slots shows the seed of each slot's latest request, which tells
 * snug's own from the rest; /metrics counts tokens, so it also catches a request that came and went unseen. */
#pragma once

#include "base/http.h"
#include "speed/bench.h"

typedef struct {
    http_client *client;
    double stall_seconds;
    int64_t own_seed;
    bool has_slots, has_metrics;

    /* Of the measurement under way. */
    double last_task, counted_tokens, counting_error;
    bool saw_others, lost_sight;
} server_watch;

/* Each is false only if the server could not be reached. */

/* Finds which pages can be trusted. Call it after one request with `own_seed`. */
bool watch_discover(server_watch *watch);
bool watch_begin(server_watch *watch);
/* While up to `own_requests` run. */
bool watch_look(server_watch *watch, int64_t own_requests);
/* `own_tokens` were read or generated for snug since watch_begin. */
bool watch_end(server_watch *watch, double own_tokens, load_state *load);

/* GETs or POSTs for a page that the server may lack. `*parsed` is then NULL; otherwise the caller owns it. */
bool server_optional_json(http_client *client, const http_request *request, json_t **parsed);
