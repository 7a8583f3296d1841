#include "speed/chat_stream.h"

#include "base/limited_json.h"
#include "base/result.h"
#include "os/host.h"

#include <math.h>
#include <string.h>

static const char PATH[] = "/v1/chat/completions";

typedef struct {
    snug_context *context;
    http_client *client;
    http_request request;
    text line; /* that has not ended yet */
    double sent, last_event, first_piece, last_piece;
    double pieces, most_pieces;
    json_t *timings, *usage;
    bool finished;
} event_reader;

static bool has_text(const json_t *event) {
    static const char *const PLACES[] = {"choices.0.delta.content", "choices.0.delta.reasoning_content",
                                         "choices.0.delta.reasoning"};
    for (size_t i = 0; i < COUNT_OF(PLACES); i++)
        if (json_string_length(result_get(event, PLACES[i])))
            return true;
    return result_get(event, "choices.0.delta.tool_calls.0");
}

static void keep_latest(json_t **kept, json_t *value) {
    if (!json_is_object(value))
        return;
    json_decref(*kept);
    *kept = json_incref(value);
}

/* Once a stream has begun with 200, an error comes as an event. */
static bool report_error(event_reader *reader, const json_t *event, char *data) {
    double code = snug_result_number(event, "error.code");
    http_reply reply = {.status = code >= 400 && code < 600 ? (long)code : 500, .body = {.bytes = data}};
    return http_require_success(reader->client, &reader->request, &reply);
}

static bool read_event(event_reader *reader, char *data, bool is_error, double now) {
    json_t *event = limited_json_load_string(data, JSON_ALLOW_NUL, NULL), *error = json_object_get(event, "error");
    bool ok = !(is_error || (error && !json_is_null(error))) || report_error(reader, event, data);
    reader->last_event = now;
    reader->finished |= strncmp(data, "[DONE]", 6) == 0 || snug_result_string(event, "choices.0.finish_reason");
    keep_latest(&reader->timings, json_object_get(event, "timings"));
    keep_latest(&reader->usage, json_object_get(event, "usage"));
    if (has_text(event)) {
        reader->first_piece = reader->pieces > 0 ? reader->first_piece : now;
        reader->last_piece = now;
        reader->pieces++;
    }
    json_decref(event);
    return ok && (reader->pieces <= reader->most_pieces ||
                  fail(reader->context, "%s%s goes on past max_tokens", http_address(reader->client), PATH));
}

static bool read_line(event_reader *reader, double now) {
    char *line = reader->line.bytes;
    bool is_error = strncmp(line, "error:", 6) == 0;
    reader->line.length = 0;
    if (!is_error && strncmp(line, "data:", 5) != 0)
        return true;
    char *data = strchr(line, ':') + 1;
    return read_event(reader, data + (*data == ' '), is_error, now);
}

static bool read_bytes(void *user, const char *bytes, size_t length) {
    event_reader *reader = user;
    double now = host_seconds();
    for (const char *end = bytes + length; bytes < end;) {
        const char *newline = memchr(bytes, '\n', end - bytes), *next = newline ? newline + 1 : end;
        text_add(&reader->line, bytes, next - bytes);
        if (reader->line.failed)
            return fail_out_of_memory(reader->context);
        if (newline && !read_line(reader, now))
            return false;
        bytes = next;
    }
    /* A proxy may keep a dead stream open with comments. */
    if (now - reader->last_event > reader->request.stall_seconds)
        return fail(reader->context, "%s%s: the server has sent no token for %g seconds", http_address(reader->client),
                    PATH, reader->request.stall_seconds);
    return !atomic_load(&reader->context->failed);
}

static double count_or(const json_t *object, const char *path, double absent) {
    double value = snug_result_number(object, path);
    return value >= 0 && value < 1e12 ? value : absent;
}

static stream_timing from_timings(const event_reader *reader) {
    const json_t *timings = reader->timings;
    double cached = count_or(timings, "cache_n", 0);
    return (stream_timing){.prompt_tokens = count_or(timings, "prompt_n", NAN) + cached,
                           .cached_tokens = cached,
                           .generated_tokens = count_or(timings, "predicted_n", NAN),
                           .prefill_seconds = count_or(timings, "prompt_ms", NAN) / 1000,
                           .decode_seconds = count_or(timings, "predicted_ms", NAN) / 1000,
                           .ended = reader->last_event,
                           .has_timings = true};
}

static stream_timing from_clock(const event_reader *reader) {
    return (stream_timing){.prompt_tokens = count_or(reader->usage, "prompt_tokens", NAN),
                           .cached_tokens = count_or(reader->usage, "prompt_tokens_details.cached_tokens", 0),
                           .generated_tokens = count_or(reader->usage, "completion_tokens", reader->pieces),
                           .prefill_seconds =
                               (reader->pieces > 0 ? reader->first_piece : reader->last_event) - reader->sent,
                           .decode_seconds = reader->last_piece - reader->first_piece,
                           .ended = reader->last_piece};
}

bool chat_stream(snug_context *context, http_client *client, const json_t *body, double stall_seconds,
                 stream_timing *timing) {
    event_reader reader = {.context = context,
                           .client = client,
                           .request = {PATH, body, stall_seconds, .stream = read_bytes, .user = &reader},
                           .sent = host_seconds(),
                           .most_pieces = 4 * count_or(body, "max_tokens", 0) + 64};
    reader.last_event = reader.sent;
    http_reply reply = {0};
    bool ok =
        http_send(client, &reader.request, &reply) && http_require_success(client, &reader.request, &reply) &&
        (reader.finished || fail(context, "%s%s: %s", http_address(client), PATH,
                                 reader.last_event > reader.sent ? "the connection closed in the middle of a reply"
                                                                 : "the reply is not a stream of events"));
    *timing = from_timings(&reader);
    if (isnan(timing->prompt_tokens + timing->generated_tokens + timing->prefill_seconds + timing->decode_seconds))
        *timing = from_clock(&reader);
    json_decref(reader.timings);
    json_decref(reader.usage);
    text_free(&reader.line);
    text_free(&reply.body);
    return ok;
}
