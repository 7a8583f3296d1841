/* Parsers of what servers send. Three of libcurl's functions are replaced here, so no socket is ever opened. The input
 * is a JSON object from the ends of addresses to their replies; a list under /chat/completions is a stream of events.
 */
#include "harness.h"

#include "base/file.h"
#include "base/text.h"
#include "source/source.h"
#include "support/short_text.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef curl_easy_setopt
#undef curl_easy_getinfo

/* Small, so that lines arrive in parts. */
enum { PIECE_BYTES = 61 };

static json_t *site;
static _Thread_local struct {
    curl_write_callback receive;
    void *user;
    const char *address;
    CURLU *parts;
    long status;
} request;

CURLcode curl_easy_setopt(CURL *curl, CURLoption option, ...) {
    (void)curl;
    va_list value;
    va_start(value, option);
    if (option == CURLOPT_WRITEFUNCTION)
        request.receive = va_arg(value, curl_write_callback);
    else if (option == CURLOPT_WRITEDATA)
        request.user = va_arg(value, void *);
    else if (option == CURLOPT_URL)
        request.address = va_arg(value, const char *);
    else if (option == CURLOPT_CURLU)
        request.parts = va_arg(value, CURLU *);
    va_end(value);
    return CURLE_OK;
}

CURLcode curl_easy_getinfo(CURL *curl, CURLINFO info, ...) {
    (void)curl;
    va_list value;
    va_start(value, info);
    *va_arg(value, long *) = request.status;
    va_end(value);
    return CURLE_OK;
}

static void compose_reply(const char *address, text *out) {
    snug_context unheard = {0};
    pool memory = {.context = &unheard};
    const char *ending = NULL;
    json_t *reply = NULL;
    request.status = 404;
    json_object_foreach(site, ending, reply) {
        if (!string_ends_with(address, ending))
            continue;
        bool is_stream = json_is_array(reply) && strstr(ending, "/chat/");
        for (size_t i = 0; i < (is_stream ? json_array_size(reply) : 1); i++)
            text_printf(out, is_stream ? "data: %s\n\n" : "%s",
                        value_as_text(&memory, is_stream ? json_array_get(reply, i) : reply));
        request.status = json_object_get(reply, "error") ? 500 : 200;
        break;
    }
    pool_free(&memory);
}

CURLcode curl_easy_perform(CURL *curl) {
    (void)curl;
    char *path = NULL;
    text body = {0};
    if (request.parts)
        curl_url_get(request.parts, CURLUPART_PATH, &path, 0);
    compose_reply(path ? path : request.address, &body);
    curl_free(path);
    bool ok = true;
    for (size_t at = 0, length = 0; ok && at < body.length; at += length) {
        length = MIN(PIECE_BYTES, body.length - at);
        ok = request.receive(body.bytes + at, 1, length, request.user) == length;
    }
    text_free(&body);
    return ok ? CURLE_OK : CURLE_WRITE_ERROR;
}

/* The pause before a download is tried again. */
int usleep(useconds_t useconds) {
    (void)useconds;
    return 0;
}

static void read_hub(const input *in) {
    site = json_loads(in->bytes, 0, NULL);
    static const char *const NAMES[] = {"owner/model", "owner/model:Q8_0"};
    for (size_t i = 0; site && i < 2 * COUNT_OF(NAMES); i++) {
        source_find(in->memory, NAMES[i / 2], i % 2 ? MODEL_WITH_DATA : MODEL_HEADER_ONLY, NULL, &(source_gguf){0});
        context_begin(in->context);
    }
    if (site)
        source_fetch_companions(in->memory, "owner/model", NULL, &(snug_serving){.projector = "auto"});
    folder_remove("snug/hub/owner");
    folder_remove("snug/headers");
    folder_remove("snug/converted");
    json_decref(site);
}

static void show(snug_result *result) {
    free(result ? snug_result_text(result) : NULL);
    snug_result_free(result);
}

static void read_server(const input *in) {
    const char *address = "http://127.0.0.1:1";
    site = json_loads(in->bytes, 0, NULL);
    if (json_object_get(site, "/v1/completions"))
        show(snug_panel_send(in->context, &(snug_panel_send_options){.panel = "panel/stored", .url = address}));
    else if (site)
        show(snug_bench(in->context, &(snug_bench_options){
                                         {&address, 1}, .rounds = 1, .streams = 1, .prompt_tokens = 8, .depth = 8}));
    json_decref(site);
}

const harness REPLY_HARNESSES[] = {
    {"hub", read_hub, "input.json"},
    {"server", read_server, "input.json"},
    {0},
};
