#include "base/http.h"

#include "base/limited_json.h"
#include "base/pool.h"
#include "os/host.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_STALL_SECONDS = 600, CONNECT_SECONDS = 15, DEFAULT_MAX_BYTES = 64 << 20, QUOTED_BYTES = 300 };

struct http_client {
    pool memory;
    CURL *curl;
    CURLU *url;
    struct curl_slist *headers;
    const char *address, *base_path, *key, *socket;
};

typedef struct {
    http_client *client;
    const http_request *request;
    http_reply *reply;
    uint64_t received;
    curl_off_t moved;
    double moved_at;
} transfer;

static const char *request_path(const http_request *request) {
    return request->path ? request->path : "";
}

/* A copy of one part of the address, without final slashes. */
static const char *url_part(pool *memory, CURLU *url, CURLUPart part) {
    char *value = NULL;
    curl_url_get(url, part, &value, 0);
    size_t length = value ? strlen(value) : 0;
    while (length && value[length - 1] == '/')
        length--;
    const char *copy = pool_string(memory, value ? value : "", length);
    curl_free(value);
    return copy;
}

static bool parse_address(http_client *client, const char *address) {
    pool *memory = &client->memory;
    const char *whole = pool_format(memory, "%s%s", strstr(address, "://") ? "" : "http://", address);
    if (!whole)
        return false;
    CURLUcode code = curl_url_set(client->url, CURLUPART_URL, whole, 0);
    if (code)
        return fail(memory->context, "the server's address cannot be read (%s); write it as http://HOST:PORT",
                    curl_url_strerror(code));
    const char *scheme = url_part(memory, client->url, CURLUPART_SCHEME);
    const char *host = url_part(memory, client->url, CURLUPART_HOST);
    const char *port = url_part(memory, client->url, CURLUPART_PORT);
    client->base_path = url_part(memory, client->url, CURLUPART_PATH);
    if (memory->failed)
        return false;
    if (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0)
        return fail(memory->context, "the server's address must start with http:// or https://");
    client->address = pool_format(memory, "%s://%s%s%s%s", scheme, host, *port ? ":" : "", port, client->base_path);
    return client->address != NULL;
}

static bool add_header(http_client *client, const char *line) {
    struct curl_slist *longer = line ? curl_slist_append(client->headers, line) : NULL;
    if (!longer)
        return fail_out_of_memory(client->memory.context);
    client->headers = longer;
    return true;
}

static bool add_key(http_client *client, const char *key) {
    if (!key || !*key)
        return true;
    for (const char *c = key; *c; c++)
        if (*c <= ' ' || *c > '~')
            return fail(client->memory.context, "the API key holds a space or a character that is not printable ASCII");
    client->key = pool_string(&client->memory, key, strlen(key));
    return client->key && add_header(client, pool_format(&client->memory, "Authorization: Bearer %s", key));
}

http_client *http_open(snug_context *context, const char *address, const char *key) {
    http_client *client = calloc(1, sizeof *client);
    if (!client)
        return fail_null_out_of_memory(context);
    client->memory.context = context;
    client->curl = curl_easy_init();
    client->url = curl_url();
    /* An empty Expect spares a round trip, which would count in timings. */
    if (((client->curl && client->url) || fail(context, "libcurl cannot start")) && parse_address(client, address) &&
        add_header(client, "Content-Type: application/json") && add_header(client, "Expect:") && add_key(client, key))
        return client;
    http_close(client);
    return NULL;
}

http_client *http_open_socket(snug_context *context, const char *name, const char *key) {
    http_client *client = http_open(context, "localhost", key);
    if (!client || (client->socket = pool_string(&client->memory, name, strlen(name))))
        return client;
    http_close(client);
    return NULL;
}

void http_close(http_client *client) {
    if (!client)
        return;
    if (client->socket && *client->socket != '@')
        unlink(client->socket);
    curl_easy_cleanup(client->curl);
    curl_url_cleanup(client->url);
    curl_slist_free_all(client->headers);
    pool_free(&client->memory);
    free(client);
}

const char *http_address(const http_client *client) {
    return client->address;
}

static bool accept_bytes(transfer *state, const char *bytes, size_t length) {
    const http_request *request = state->request;
    snug_context *context = state->client->memory.context;
    uint64_t limit = request->max_bytes ? request->max_bytes : DEFAULT_MAX_BYTES;
    if ((state->received += length) > limit)
        return fail(context, "%s%s: the reply is longer than %llu bytes", state->client->address, request_path(request),
                    (unsigned long long)limit);
    curl_easy_getinfo(state->client->curl, CURLINFO_RESPONSE_CODE, &state->reply->status);
    if (request->stream && state->reply->status / 100 == 2)
        return request->stream(request->user, bytes, length);
    text_add(&state->reply->body, bytes, length);
    return !state->reply->body.failed || fail_out_of_memory(context);
}

static size_t on_bytes(char *bytes, size_t size, size_t count, void *user) {
    return accept_bytes(user, bytes, size * count) ? size * count : CURL_WRITEFUNC_ERROR;
}

static int on_progress(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
    (void)to_get, (void)to_send;
    transfer *state = user;
    snug_context *context = state->client->memory.context;
    double limit = state->request->stall_seconds > 0 ? state->request->stall_seconds : DEFAULT_STALL_SECONDS;
    if (got + sent != state->moved) {
        state->moved = got + sent;
        state->moved_at = host_seconds();
    }
    if (host_seconds() - state->moved_at > limit)
        context_record_error(context, "%s%s: the server has sent nothing for %g seconds", state->client->address,
                             request_path(state->request), limit);
    else if (context_running(context))
        return 0;
    return 1;
}

static bool perform(transfer *state, const char *body) {
    CURL *curl = state->client->curl;
    char cause[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_CURLU, state->client->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, state->client->headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MIN(state->request->total_seconds * 1000, 2e9));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, state);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, state);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    /* A proxy would reach its own loopback, and see the key. */
    const char *address = strstr(state->client->address, "://") + 3;
    if (!strncmp(address, "127.", 4) || !strncmp(address, "[::1]", 5) || !strncmp(address, "localhost", 9) ||
        !strncmp(address, "0.0.0.0", 7) || !strncmp(address, "[::]", 4))
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "localhost,127.0.0.0/8,::1,0.0.0.0,::");
    const char *socket_address = state->client->socket;
    if (socket_address && *socket_address == '@')
        curl_easy_setopt(curl, CURLOPT_ABSTRACT_UNIX_SOCKET, socket_address + 1);
    else if (socket_address)
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket_address);
    if (body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &state->reply->status);
    curl_easy_reset(curl);
    return code == CURLE_OK || fail(state->client->memory.context, "%s%s: %s", state->client->address,
                                    request_path(state->request), *cause ? cause : curl_easy_strerror(code));
}

bool http_send(http_client *client, const http_request *request, http_reply *reply) {
    snug_context *context = client->memory.context;
    *reply = (http_reply){0};
    transfer state = {.client = client, .request = request, .reply = reply, .moved_at = host_seconds()};
    text path = {0};
    text_printf(&path, "%s%s", client->base_path, request_path(request));
    char *body = request->body ? json_dumps(request->body, JSON_COMPACT) : NULL;
    bool ready = !path.failed && (body || !request->body) &&
                 curl_url_set(client->url, CURLUPART_PATH, path.length ? path.bytes : "/", 0) == CURLUE_OK;
    bool ok = (ready || fail_out_of_memory(context)) && context_running(context) && perform(&state, body);
    free(body);
    text_free(&path);
    return ok;
}

/* llama-server and vLLM answer {"error": {"message": ...}}. Some servers repeat the key that they refuse. */
static char *server_message(const http_client *client, const http_reply *reply) {
    const char *said = reply->body.bytes ? reply->body.bytes : "";
    json_t *parsed = limited_json_load_string(said, 0, NULL);
    const char *message = json_string_value(json_object_get(json_object_get(parsed, "error"), "message"));
    char *copy = strdup(message ? message : said);
    json_decref(parsed);
    if (!copy)
        return NULL;
    size_t key_length = client->key ? strlen(client->key) : 0;
    for (char *found = copy; key_length && (found = strstr(found, client->key)); found += key_length)
        memset(found, '*', key_length);
    if (strlen(copy) > QUOTED_BYTES)
        copy[QUOTED_BYTES] = '\0';
    text_make_printable(copy);
    return copy;
}

bool http_require_success(http_client *client, const http_request *request, const http_reply *reply) {
    if (reply->status / 100 == 2)
        return true;
    const char *advice = reply->status / 100 == 3 ? " (a redirect is not followed: give the final address)"
                         : reply->status != 401   ? ""
                         : client->key            ? " (the API key was refused)"
                                                  : " (it wants an API key)";
    char *message = server_message(client, reply);
    context_record_error(client->memory.context, "%s%s answered %ld%s%s%s", client->address, request_path(request),
                         reply->status, advice, message && *message ? ": " : "", message ? message : "");
    free(message);
    return false;
}

json_t *http_json(http_client *client, const http_request *request) {
    http_reply reply;
    json_t *parsed = NULL;
    if (http_send(client, request, &reply) && http_require_success(client, request, &reply)) {
        parsed = limited_json_load(reply.body.bytes, reply.body.length, JSON_ALLOW_NUL, NULL);
        if (!parsed)
            context_record_error(client->memory.context, "%s%s did not answer in JSON: is it a model server?",
                                 client->address, request_path(request));
    }
    text_free(&reply.body);
    return parsed;
}

const char *http_add_query(pool *memory, const char *address, const char *name, const char *value) {
    char *escaped = curl_easy_escape(NULL, value, 0);
    int length = (int)strcspn(address, "#");
    const char *longer = escaped ? pool_format(memory, "%.*s%c%s=%s", length, address,
                                               memchr(address, '?', length) ? '&' : '?', name, escaped)
                                 : fail_null_out_of_memory(memory->context);
    curl_free(escaped);
    return longer;
}
