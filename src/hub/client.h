/* Requests to the Hugging Face hub, or to the server that HF_ENDPOINT names. Unlike a model server it redirects to
 * other hosts, which never get the token. */
#pragma once

#include "base/output.h"
#include "hub/environment.h"
#include "hub/listing.h"

#define HUB_LOG_IN "log in with `hf auth login` or set HF_TOKEN"

typedef struct {
    pool memory;
    void *curl;
    const char *endpoint, *host;
    hub_token token;
    long status; /* of the last reply; 0 if none came */
} hub_client;

/* Call hub_client_close whatever the outcome. */
bool hub_client_open(snug_context *context, hub_client *client);
void hub_client_close(hub_client *client);
/* For an address. The path is not empty. */
const char *hub_escape(pool *memory, const char *path, bool keeps_slashes);
/* Always false. It says how to log in. */
bool hub_refuse_as_gated(const hub_client *client, const char *what);

/* `path` starts with a slash. The caller owns the result. */
json_t *hub_get_json(hub_client *client, const char *path);
/* The same for all the pages of a list. `query` starts with a question mark. */
json_t *hub_get_list(hub_client *client, const char *path, const char *query);

/* Where a download stands among several, in bytes, for the progress display. No total: none is shown. */
typedef struct {
    uint64_t before, total;
} hub_progress;

/* Resumes what an earlier run left. `target` appears only with the right size and hash. */
bool hub_download(hub_client *client, const char *path, const hub_file *file, const char *target,
                  hub_progress progress);
/* Extends `output` to the file's first `end` bytes, which no hash can check. */
bool hub_download_start(hub_client *client, const char *path, const hub_file *file, uint64_t end, output_file *output);
/* How much of `target` an unfinished download has left. */
uint64_t hub_bytes_begun(pool *memory, const char *target, const hub_file *file);
