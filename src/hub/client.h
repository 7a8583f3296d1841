/* Requests to the Hugging Face hub, or to the server that HF_ENDPOINT names. Unlike a model server it redirects to
 * other hosts, which never get HF_TOKEN. */
#pragma once

#include "base/pool.h"

#include <jansson.h>

typedef struct {
    pool memory;
    void *curl;
    const char *endpoint, *host;
    bool has_token;
    long status; /* of the last reply; 0 if none came */
} hub_client;

typedef struct {
    const char *name;
    uint64_t bytes;
    const char *hash; /* SHA-256 of the bytes, or the 40 digits of git's SHA-1 of the blob */
} hub_file;

/* Call hub_client_close whatever the outcome. */
bool hub_client_open(snug_context *context, hub_client *client);
void hub_client_close(hub_client *client);
/* As one segment of a path. */
const char *hub_escape(hub_client *client, const char *segment);

/* `path` starts with a slash. The caller owns the result. */
json_t *hub_get_json(hub_client *client, const char *path);

/* Where a download stands among several, in bytes, for the progress display. No total: none is shown. */
typedef struct {
    uint64_t before, total;
} hub_progress;

/* Resumes what an earlier run left. `target` appears only with the right size and hash. */
bool hub_download(hub_client *client, const char *path, const hub_file *file, const char *target,
                  hub_progress progress);
/* How much of `target` is on the disk. */
uint64_t hub_bytes_present(snug_context *context, const char *target, const hub_file *file);
