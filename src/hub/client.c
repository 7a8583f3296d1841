#include "hub/client.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limited_json.h"
#include "base/output.h"
#include "base/text.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 60, MAX_REDIRECTS = 8, MAX_REPLY_BYTES = 16 << 20 };
enum { MAX_FRUITLESS_TRIES = 4, FIRST_PAUSE_MICROSECONDS = 100000 };

typedef struct {
    hub_client *client;
    text *reply;         /* where the body goes, or else */
    output_file *output; /* with `file` and `progress` */
    const hub_file *file;
    hub_progress progress;
    bool started, stopped; /* `stopped`: by snug, with the cause recorded */
    CURLcode code;
    char cause[CURL_ERROR_SIZE];
} transfer;

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool read_endpoint(hub_client *client) {
    const char *given = setting("HF_ENDPOINT") ? setting("HF_ENDPOINT") : "https://huggingface.co";
    size_t length = strlen(given);
    while (length && given[length - 1] == '/')
        length--;
    CURLU *url = curl_url();
    char *host = NULL;
    client->endpoint = pool_string(&client->memory, given, length);
    if ((strncmp(given, "https://", 8) == 0 || strncmp(given, "http://", 7) == 0) &&
        curl_url_set(url, CURLUPART_URL, given, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK)
        client->host = pool_format(&client->memory, "%s", host);
    curl_free(host);
    curl_url_cleanup(url);
    return (client->endpoint && client->host) ||
           fail(client->memory.context, "HF_ENDPOINT must be an address that starts with https:// or http://");
}

/* libcurl sends credentials only to the scheme, host and port of the first request. */
static bool set_token(hub_client *client) {
    const char *given = setting("HF_TOKEN") ? setting("HF_TOKEN") : "";
    given += strspn(given, " \t\r\n");
    size_t length = 0;
    while (given[length] > ' ' && given[length] <= '~')
        length++;
    if (given[length + strspn(given + length, " \t\r\n")])
        return fail(client->memory.context, "HF_TOKEN holds a space or a character that is not printable ASCII");
    const char *token = pool_string(&client->memory, given, length);
    client->has_token = token && length;
    if (client->has_token) {
        curl_easy_setopt(client->curl, CURLOPT_HTTPAUTH, (long)CURLAUTH_BEARER);
        curl_easy_setopt(client->curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    return token;
}

static bool accept_bytes(transfer *state, const char *bytes, size_t length) {
    snug_context *context = state->client->memory.context;
    if (state->reply) {
        text_add(state->reply, bytes, length);
        return (!state->reply->failed && state->reply->length <= MAX_REPLY_BYTES) ||
               fail(context, "the reply of %s is past the limit of %d MiB", state->client->host, MAX_REPLY_BYTES >> 20);
    }
    long status = 0;
    curl_easy_getinfo(state->client->curl, CURLINFO_RESPONSE_CODE, &status);
    /* A server may ignore the range, and send the whole file. */
    if (!state->started && status != 206 && !output_resize(state->output, 0))
        return false;
    state->started = true;
    if (length > state->file->bytes - state->output->size)
        return output_resize(state->output, 0) &&
               fail(context, "%s sent more of %s than it lists", state->client->host, state->file->name);
    return output_write(state->output, bytes, length);
}

static size_t on_bytes(char *bytes, size_t size, size_t count, void *user) {
    transfer *state = user;
    state->stopped = !accept_bytes(state, bytes, size * count);
    return state->stopped ? CURL_WRITEFUNC_ERROR : size * count;
}

static int on_progress(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    transfer *state = user;
    snug_context *context = state->client->memory.context;
    if (state->progress.total)
        context_progress(context, "downloading",
                         (double)(state->progress.before + state->output->size) / (double)state->progress.total);
    state->stopped = state->stopped || !context_running(context);
    return state->stopped;
}

bool hub_client_open(snug_context *context, hub_client *client) {
    *client = (hub_client){.memory = {.context = context}, .curl = curl_easy_init()};
    CURL *curl = client->curl;
    if (!curl)
        return fail(context, "libcurl cannot start");
    if (!read_endpoint(client) || !set_token(client))
        return false;
    /* The curl program reads these variables; the library does not. */
    const char *bundle = setting("CURL_CA_BUNDLE") ? setting("CURL_CA_BUNDLE") : setting("SSL_CERT_FILE");
    if (bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    if (setting("SSL_CERT_DIR"))
        curl_easy_setopt(curl, CURLOPT_CAPATH, setting("SSL_CERT_DIR"));
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                     strncmp(client->endpoint, "https", 5) == 0 ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "snug");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return true;
}

void hub_client_close(hub_client *client) {
    curl_easy_cleanup(client->curl);
    pool_free(&client->memory);
    client->curl = NULL;
}

const char *hub_escape(hub_client *client, const char *segment) {
    char *escaped = curl_easy_escape(client->curl, segment, 0);
    const char *copy = escaped ? pool_format(&client->memory, "%s", escaped) : NULL;
    curl_free(escaped);
    return copy ? copy : fail_null_out_of_memory(client->memory.context);
}

/* Records no error of the network's, since the caller may try again. */
static bool perform(transfer *state, const char *path) {
    hub_client *client = state->client;
    CURL *curl = client->curl;
    const char *url = pool_format(&client->memory, "%s%s", client->endpoint, path);
    if ((state->stopped = !url))
        return false;
    char range[32];
    uint64_t start = state->output ? state->output->size : 0;
    snprintf(range, sizeof range, "%" PRIu64 "-", start);
    state->started = false;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_RANGE, start ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, state);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, state);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, state->cause);
    state->code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &client->status);
    return state->code == CURLE_OK;
}

static const char *describe_failure(const transfer *state) {
    return *state->cause ? state->cause : state->code ? curl_easy_strerror(state->code) : "the reply ended early";
}

json_t *hub_get_json(hub_client *client, const char *path) {
    snug_context *context = client->memory.context;
    text reply = {0};
    transfer state = {.client = client, .reply = &reply};
    json_t *value = NULL;
    if (perform(&state, path)) {
        if (!(value = limited_json_parse(context, reply.bytes, reply.length, 0)))
            fail_within(context, "%s does not answer as a model hub", client->host);
    } else if (client->status == 401 || client->status == 403 || client->status == 404) {
        context_record_error(context, "%s has no such model or revision (HTTP %ld); a private one needs %s",
                             client->host, client->status, client->has_token ? "a valid HF_TOKEN" : "HF_TOKEN");
    } else {
        context_record_error(context, "%s cannot be reached: %s", client->host, describe_failure(&state));
    }
    text_free(&reply);
    return value;
}

static bool hash_as_git_blob(snug_context *context, const char *path, digest *out) {
    mapped_file file;
    if (!file_map(context, path, &file))
        return false;
    char prefix[32];
    int length = snprintf(prefix, sizeof prefix, "blob %" PRIu64, file.size);
    unsigned char raw[20] = {0};
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool ok = state && EVP_DigestInit_ex(state, EVP_sha1(), NULL) && EVP_DigestUpdate(state, prefix, length + 1) &&
              EVP_DigestUpdate(state, file.bytes, file.size) && EVP_DigestFinal_ex(state, raw, NULL);
    EVP_MD_CTX_free(state);
    file_unmap(&file);
    for (size_t i = 0; i < sizeof raw; i++)
        snprintf(out->hex + 2 * i, 3, "%02x", raw[i]);
    return ok || fail(context, "OpenSSL could not compute a SHA-1");
}

static bool may_pass(const transfer *state) {
    long status = state->client->status;
    return !state->stopped && (status < 400 || status == 408 || status == 429 || status >= 500);
}

/* Tries again for as long as each try gets further than all before it. */
static bool receive(transfer *state, const char *path) {
    snug_context *context = state->client->memory.context;
    const output_file *output = state->output;
    uint64_t furthest = output->size;
    for (int fruitless = 0; output->size < state->file->bytes;) {
        if (fruitless)
            usleep(FIRST_PAUSE_MICROSECONDS << 2 * (fruitless - 1));
        perform(state, path);
        fruitless = output->size > furthest ? 0 : fruitless + 1;
        furthest = MAX(furthest, output->size);
        if (state->client->status == 401 || state->client->status == 403)
            return fail(context, "%s refuses %s (HTTP %ld); for a gated model, accept its terms there and set HF_TOKEN",
                        state->client->host, state->file->name, state->client->status);
        if (!may_pass(state) || fruitless == MAX_FRUITLESS_TRIES)
            return fail(context, "the download of %s broke off (%s); run the command again to resume it",
                        state->file->name, describe_failure(state));
    }
    return true;
}

static bool receive_and_verify(transfer *state, const char *path) {
    snug_context *context = state->client->memory.context;
    output_file *output = state->output;
    /* Wrong bytes may be an earlier run's, so a resumed download gets a second try from the start. */
    for (int tries = output->size ? 2 : 1; tries > 0; tries--) {
        digest hash;
        if (!receive(state, path) ||
            !(strlen(state->file->hash) == 40 ? hash_as_git_blob(context, output->partial_path, &hash)
                                              : hash_file(context, output->partial_path, &hash, NULL)))
            return false;
        if (output->size == state->file->bytes && strcmp(hash.hex, state->file->hash) == 0)
            return true;
        if (!output_resize(output, 0))
            return false;
    }
    return fail(context, "%s from %s does not have the hash that is listed for it; try again", state->file->name,
                state->client->host);
}

bool hub_download(hub_client *client, const char *path, const hub_file *file, const char *target,
                  hub_progress progress) {
    output_file output;
    transfer state = {.client = client, .output = &output, .file = file, .progress = progress};
    bool ok = output_resume(client->memory.context, target, &output) && receive_and_verify(&state, path) &&
              output_commit(&output);
    output_close(&output);
    return ok;
}

uint64_t hub_bytes_present(snug_context *context, const char *target, const hub_file *file) {
    if (file_exists(target))
        return file->bytes;
    output_file output;
    uint64_t bytes = output_resume(context, target, &output) ? MIN(output.size, file->bytes) : 0;
    output_close(&output);
    return bytes;
}
