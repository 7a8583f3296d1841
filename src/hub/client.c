#include "hub/client.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limited_json.h"
#include "base/output_partial.h"
#include "base/text.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 60, MAX_REDIRECTS = 8, MAX_REPLY_BYTES = 16 << 20 };
enum { MAX_FRUITLESS_TRIES = 4, FIRST_PAUSE_MICROSECONDS = 100000 };
/* The hub counts requests in windows of five minutes. */
enum { MAX_WAITS = 5, MAX_WAIT_SECONDS = 900, POLLS_A_SECOND = 20, MAX_PAGES = 1000 };

typedef struct {
    hub_client *client;
    text *reply;         /* where the body goes, or else */
    output_file *output; /* with `file` and `progress` */
    const hub_file *file;
    uint64_t end; /* of the bytes that are wanted */
    hub_progress progress;
    bool started, has_enough, stopped; /* `stopped`: by snug, with the cause recorded */
    CURLcode code;
    char cause[CURL_ERROR_SIZE];
} transfer;

static bool read_endpoint(hub_client *client) {
    const char *given = hub_setting("HF_ENDPOINT") ? hub_setting("HF_ENDPOINT") : "https://huggingface.co";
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
static void set_token(hub_client *client, const char *secret) {
    client->token.secret = secret;
    curl_easy_setopt(client->curl, CURLOPT_HTTPAUTH, (long)(secret ? CURLAUTH_BEARER : CURLAUTH_BASIC));
    curl_easy_setopt(client->curl, CURLOPT_XOAUTH2_BEARER, secret);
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
    uint64_t wanted = MIN(length, state->end - state->output->size);
    state->has_enough = wanted < length;
    return output_write(state->output, bytes, wanted);
}

static size_t on_bytes(char *bytes, size_t size, size_t count, void *user) {
    transfer *state = user;
    state->stopped = !accept_bytes(state, bytes, size * count);
    return state->stopped || state->has_enough ? CURL_WRITEFUNC_ERROR : size * count;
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
    if (!read_endpoint(client) || !hub_token_find(&client->memory, &client->token))
        return false;
    set_token(client, client->token.secret);
    /* The curl program reads these variables; the library does not. */
    const char *bundle = hub_setting("CURL_CA_BUNDLE") ? hub_setting("CURL_CA_BUNDLE") : hub_setting("SSL_CERT_FILE");
    if (bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    if (hub_setting("SSL_CERT_DIR"))
        curl_easy_setopt(curl, CURLOPT_CAPATH, hub_setting("SSL_CERT_DIR"));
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

const char *hub_escape(pool *memory, const char *path, bool keeps_slashes) {
    text out = {0};
    for (size_t length = 0; *path; path += length) {
        bool is_slash = keeps_slashes && *path == '/';
        length = is_slash ? 1 : strcspn(path, keeps_slashes ? "/" : "");
        char *escaped = curl_easy_escape(NULL, path, (int)length);
        out.failed |= !escaped;
        text_printf(&out, "%s", is_slash || !escaped ? "/" : escaped);
        curl_free(escaped);
    }
    const char *copy =
        out.failed ? fail_null_out_of_memory(memory->context) : pool_string(memory, out.bytes, out.length);
    text_free(&out);
    return copy;
}

static bool perform_once(transfer *state, const char *path) {
    hub_client *client = state->client;
    CURL *curl = client->curl;
    const char *url = pool_format(&client->memory, "%s%s", client->endpoint, path);
    if ((state->stopped = !url))
        return false;
    char range[48];
    uint64_t start = state->output ? state->output->size : 0;
    bool is_bounded = state->output && state->end < state->file->bytes;
    int length = snprintf(range, sizeof range, "%" PRIu64 "-", start);
    if (is_bounded)
        snprintf(range + length, sizeof range - length, "%" PRIu64, state->end - 1);
    state->started = false;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_RANGE, start || is_bounded ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, state);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, state);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, state->cause);
    state->code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &client->status);
    return state->code == CURLE_OK;
}

/* Of the last reply; empty if it has none. */
static const char *reply_header(const hub_client *client, const char *name) {
    struct curl_header *header = NULL;
    return curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

/* From a header such as: "api";r=0;t=55. Negative if it is absent. */
static int64_t limit_field(const char *header, const char *name) {
    for (const char *at = header; (at = strchr(at, ';'));) {
        at += strspn(at, "; ");
        if (strncmp(at, name, strlen(name)) == 0)
            return strtoll(at + strlen(name), NULL, 10);
    }
    return -1;
}

/* Every reply has a RateLimit, which is the cause only when no request remains. It rounds its time down. */
static int64_t seconds_to_wait(const hub_client *client, int waits) {
    const char *limit = reply_header(client, "RateLimit");
    curl_off_t asked = 0;
    if (client->status == 429 && limit_field(limit, "r=") == 0 && limit_field(limit, "t=") >= 0)
        return MIN(limit_field(limit, "t="), INT32_MAX) + 1;
    if (!*reply_header(client, "Retry-After"))
        return 1 << waits;
    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &asked);
    return MAX(asked, 0);
}

static bool wait_as_asked(const hub_client *client, int waits) {
    snug_context *context = client->memory.context;
    int64_t seconds = seconds_to_wait(client, waits);
    if (waits == MAX_WAITS || seconds > MAX_WAIT_SECONDS)
        return fail(context, "%s takes no more requests (HTTP %ld); try again in %" PRId64 " s%s", client->host,
                    client->status, MAX(seconds, 1), client->token.secret ? "" : ", or " HUB_LOG_IN);
    context_note(context, "waiting %" PRId64 " s, since %s limits requests", seconds, client->host);
    for (int64_t i = 0; i < seconds * POLLS_A_SECOND && context_running(context); i++)
        usleep(1000000 / POLLS_A_SECOND);
    return context_running(context);
}

/* Records no error of the network's, since the caller may try again. */
static bool perform(transfer *state, const char *path) {
    hub_client *client = state->client;
    for (int waits = 0; !perform_once(state, path);) {
        bool is_limited = client->status == 429 || (client->status == 503 && *reply_header(client, "Retry-After"));
        if (state->stopped)
            return false;
        if (client->status == 401 && client->token.secret) {
            /* A token that has run out must not close the public models. */
            context_note(client->memory.context, "%s refuses the token in %s, so snug asks without it", client->host,
                         client->token.place);
            set_token(client, NULL);
        } else if (!is_limited || (state->stopped = !wait_as_asked(client, waits++))) {
            return false;
        }
    }
    return true;
}

bool hub_refuse_as_gated(const hub_client *client, const char *what) {
    snug_context *context = client->memory.context;
    if (client->token.secret)
        return fail(context,
                    "%s refuses %s. For a gated model, accept its terms on its page there. The token in %s must be of "
                    "that account, and allow gated models; to change it, " HUB_LOG_IN,
                    client->host, what, client->token.place);
    return fail(context, "%s refuses %s. For a gated model, accept its terms on its page there, and then " HUB_LOG_IN,
                client->host, what);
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
    } else if (strcmp(reply_header(client, "X-Error-Code"), "GatedRepo") == 0) {
        hub_refuse_as_gated(client, "this model");
    } else if (client->status == 401 || client->status == 403 || client->status == 404) {
        context_record_error(context, "%s has no such model or revision (HTTP %ld); for a private one, " HUB_LOG_IN,
                             client->host, client->status);
    } else {
        context_record_error(context, "%s cannot be reached: %s", client->host, describe_failure(&state));
    }
    text_free(&reply);
    return value;
}

/* Only the query is taken from the link. A mirror may pass on the hub's own address, and the token must not follow. */
static const char *next_page_query(hub_client *client) {
    const char *links = reply_header(client, "Link"), *relation = strstr(links, "rel=\"next\"");
    const char *start = relation ? memrchr(links, '<', relation - links) : NULL;
    const char *query = start ? memchr(start, '?', strcspn(start, ">")) : NULL;
    return query ? pool_string(&client->memory, query, strcspn(query, ">")) : NULL;
}

json_t *hub_get_list(hub_client *client, const char *path, const char *query) {
    snug_context *context = client->memory.context;
    json_t *all = json_array();
    bool ok = true;
    for (int pages = 0; ok && query; pages++) {
        const char *address = pool_format(&client->memory, "%s%s", path, query);
        json_t *page = address ? hub_get_json(client, address) : NULL;
        ok = (json_array_extend(all, page) == 0 || fail(context, "the hub's listing is damaged")) &&
             ((json_array_size(all) <= HUB_MAX_FILES && pages < MAX_PAGES) ||
              fail(context, "past the limit of %d files; download the model and name its path", HUB_MAX_FILES));
        json_decref(page);
        query = next_page_query(client);
    }
    if (ok && !client->memory.failed)
        return all;
    json_decref(all);
    return NULL;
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
    return !state->stopped && (status < 400 || status == 408 || status >= 500);
}

/* Tries again for as long as each try gets further than all before it. */
static bool receive(transfer *state, const char *path) {
    snug_context *context = state->client->memory.context;
    const output_file *output = state->output;
    uint64_t furthest = output->size;
    for (int fruitless = 0; output->size < state->end;) {
        if (fruitless)
            usleep(FIRST_PAUSE_MICROSECONDS << 2 * (fruitless - 1));
        perform(state, path);
        fruitless = output->size > furthest ? 0 : fruitless + 1;
        furthest = MAX(furthest, output->size);
        if (state->client->status == 401 || state->client->status == 403)
            return hub_refuse_as_gated(state->client, state->file->name);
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
    transfer state = {.client = client, .output = &output, .file = file, .end = file->bytes, .progress = progress};
    bool ok = output_resume(client->memory.context, target, &output) && receive_and_verify(&state, path) &&
              output_commit(&output);
    output_close(&output);
    return ok;
}

bool hub_download_start(hub_client *client, const char *path, const hub_file *file, uint64_t end, output_file *output) {
    return receive(&(transfer){.client = client, .output = output, .file = file, .end = end}, path);
}

uint64_t hub_bytes_begun(pool *memory, const char *target, const hub_file *file) {
    struct stat status;
    const char *partial = output_partial_path(memory, target);
    return partial && stat(partial, &status) == 0 ? MIN((uint64_t)status.st_size, file->bytes) : 0;
}
