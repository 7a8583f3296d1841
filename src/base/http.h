/* Talking to a model server. Redirects are never followed, so a key goes only to the host that the user named. */
#pragma once

#include "base/pool.h"
#include "base/text.h"

#include <jansson.h>

/* Keeps its connection open between requests. One thread uses a client at a time. */
typedef struct http_client http_client;

/* Zero means the default. */
typedef struct {
    const char *path;     /* as in "/completion"; added to the client's address */
    const json_t *body;   /* POSTed if given; otherwise the request is a GET */
    double stall_seconds; /* without a byte in either direction: 600 */
    double total_seconds; /* no limit */
    uint64_t max_bytes;   /* of the reply: 64 MiB */
    /* If given, it gets a 2xx reply piece by piece, in place of `reply.body`. Return false after fail() to stop. */
    bool (*stream)(void *user, const char *bytes, size_t length);
    void *user;
} http_request;

typedef struct {
    long status;
    text body;
} http_reply;

/* `address` reads "http://host:8080" or "host:8080", and may have a path. `key` is a bearer key, or NULL. */
http_client *http_open(snug_context *context, const char *address, const char *key);
/* A server of snug's own, at a private_socket_address. Closing the client removes the socket's file, if it has one. */
http_client *http_open_socket(snug_context *context, const char *name, const char *key);
/* Takes NULL. */
void http_close(http_client *client);
/* Fit to print: without a password, a query or a final slash. */
const char *http_address(const http_client *client);

/* True if a reply came, whatever its status. Call text_free(&reply->body) whatever the outcome. */
bool http_send(http_client *client, const http_request *request, http_reply *reply);
/* True for a 2xx status. Otherwise it fails with the status and the server's own message. */
bool http_require_success(http_client *client, const http_request *request, const http_reply *reply);
/* Send, require success and parse, in one. The caller owns the result. */
json_t *http_json(http_client *client, const http_request *request);
/* The address with one more parameter in its query. */
const char *http_add_query(pool *memory, const char *address, const char *name, const char *value);
