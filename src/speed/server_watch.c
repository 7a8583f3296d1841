#include "speed/server_watch.h"

#include "base/limited_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    bool readable, shows_own;
    double last_task, last_other_task; /* -1 if there is none */
    bool other_is_busy;
} slots_view;

typedef struct {
    bool readable;
    double requests, tokens;
    double error; /* of `tokens`: counters are printed to six digits */
} metrics_view;

bool server_optional_json(http_client *client, const http_request *request, json_t **parsed) {
    http_reply reply = {0};
    bool ok = http_send(client, request, &reply);
    *parsed =
        ok && reply.status == 200 ? limited_json_load(reply.body.bytes, reply.body.length, JSON_ALLOW_NUL, NULL) : NULL;
    text_free(&reply.body);
    return ok;
}

static bool read_slots(const server_watch *watch, slots_view *view) {
    json_t *slots = NULL, *slot = NULL;
    size_t index = 0;
    *view = (slots_view){.last_task = -1, .last_other_task = -1};
    if (!watch->has_slots)
        return true;
    if (!server_optional_json(watch->client, &(http_request){"/slots", .stall_seconds = watch->stall_seconds}, &slots))
        return false;
    view->readable = json_is_boolean(result_get(slots, "0.is_processing"));
    json_array_foreach(slots, index, slot) {
        bool is_busy = json_is_true(json_object_get(slot, "is_processing"));
        bool is_own = snug_result_number(slot, "params.seed") == (double)watch->own_seed;
        double task = snug_result_number(slot, "id_task");
        view->shows_own |= is_own;
        view->other_is_busy |= is_busy && !is_own;
        view->last_task = fmax(view->last_task, task);
        if (!is_own)
            view->last_other_task = fmax(view->last_other_task, task);
    }
    json_decref(slots);
    return true;
}

static double metric(const text *page, const char *line_start) {
    const char *found = page->bytes ? strstr(page->bytes, line_start) : NULL;
    return found ? strtod(found + strlen(line_start), NULL) : NAN;
}

static double printing_error(double counter) {
    return counter < 1e6 ? 0 : 0.5 * pow(10, floor(log10(counter)) - 5);
}

static bool read_metrics(const server_watch *watch, metrics_view *view) {
    *view = (metrics_view){0};
    if (!watch->has_metrics)
        return true;
    http_reply reply = {0};
    bool ok = http_send(watch->client, &(http_request){"/metrics", .stall_seconds = watch->stall_seconds}, &reply);
    double read = metric(&reply.body, "\nllamacpp:prompt_tokens_total ");
    double generated = metric(&reply.body, "\nllamacpp:tokens_predicted_total ");
    double requests = metric(&reply.body, "\nllamacpp:requests_processing ");
    if (reply.status == 200 && isfinite(read + generated + requests))
        *view = (metrics_view){true, requests + fmax(metric(&reply.body, "\nllamacpp:requests_deferred "), 0),
                               read + generated, printing_error(read) + printing_error(generated)};
    text_free(&reply.body);
    return ok;
}

/* Slots that do not show snug's request are another server's, behind a balancer, or of a build that hides seeds. If a
 * stranger holds one, it may have taken snug's since. */
bool watch_discover(server_watch *watch) {
    slots_view slots;
    metrics_view metrics;
    watch->has_slots = watch->has_metrics = true;
    if (!read_slots(watch, &slots) || !read_metrics(watch, &metrics))
        return false;
    watch->has_slots = slots.readable && (slots.shows_own || slots.other_is_busy);
    watch->has_metrics = metrics.readable;
    return true;
}

static bool look(server_watch *watch, int64_t own_requests, slots_view *slots, metrics_view *metrics) {
    if (!read_slots(watch, slots) || !read_metrics(watch, metrics))
        return false;
    watch->lost_sight |= slots->readable != watch->has_slots || metrics->readable != watch->has_metrics;
    watch->saw_others |=
        slots->other_is_busy || slots->last_other_task > watch->last_task || metrics->requests > (double)own_requests;
    return true;
}

bool watch_begin(server_watch *watch) {
    slots_view slots;
    metrics_view metrics;
    watch->saw_others = false;
    watch->lost_sight = !watch->has_slots && !watch->has_metrics;
    watch->last_task = INFINITY;
    if (!look(watch, 0, &slots, &metrics))
        return false;
    watch->last_task = slots.readable ? slots.last_task : INFINITY;
    watch->counted_tokens = metrics.readable ? metrics.tokens : NAN;
    watch->counting_error = metrics.error;
    return true;
}

bool watch_look(server_watch *watch, int64_t own_requests) {
    slots_view slots;
    metrics_view metrics;
    return look(watch, own_requests, &slots, &metrics);
}

bool watch_end(server_watch *watch, double own_tokens, load_state *load) {
    slots_view slots;
    metrics_view metrics;
    if (!look(watch, 0, &slots, &metrics))
        return false;
    watch->saw_others |= metrics.tokens - watch->counted_tokens > own_tokens + watch->counting_error + metrics.error;
    *load = watch->saw_others ? LOAD_FLOOR : watch->lost_sight ? LOAD_UNKNOWN : LOAD_QUIET;
    return true;
}
