#include "speed/server_round.h"

#include "base/random.h"
#include "os/host.h"
#include "speed/chat_stream.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_STALL_SECONDS = 120, LOOK_SECONDS = 1, POLL_MICROSECONDS = 10000 };

typedef struct {
    snug_context *context;
    http_client *client;
    chat_prompt prompt;
    json_t *body;
    double stall_seconds;
    pthread_t thread;
    bool running, ok;
    atomic_bool has_ended;
    stream_timing timing;
} stream;

/* People paste the address that their OpenAI client takes. */
static const char *root_address(pool *memory, const char *given) {
    static const char *const ENDINGS[] = {"/", "/chat/completions", "/v1"};
    size_t length = strcspn(given, "?#");
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++) {
        size_t ending = strlen(ENDINGS[i]);
        if (length > ending && strncmp(given + length - ending, ENDINGS[i], ending) == 0)
            length -= ending;
    }
    return pool_format(memory, "%.*s%s", (int)length, given, given + strcspn(given, "?#"));
}

static int64_t count_in(const json_t *page, const char *path) {
    double value = snug_result_number(page, path);
    return value >= 1 && value <= INT32_MAX ? (int64_t)value : 0;
}

static const char *copy_of(pool *memory, const char *string) {
    return string ? pool_format(memory, "%s", string) : NULL;
}

static bool connect_to(measured_server *server, const char *address) {
    http_close(server->client);
    server->address = address;
    server->client = address ? http_open(server->memory.context, address, server->key) : NULL;
    server->watch.client = server->prompts.client = server->client;
    return server->client;
}

/* A router shows a model's pages only to an address that names it. */
static bool ask_behind_router(measured_server *server, json_t **properties) {
    const char *role = snug_result_string(*properties, "role");
    if (!server->model || !role || strcmp(role, "router") != 0)
        return true;
    json_decref(*properties);
    *properties = NULL;
    server->prompts.model = server->model;
    http_request request = {"/props", .stall_seconds = server->watch.stall_seconds};
    return connect_to(server, http_add_query(&server->memory, server->address, "model", server->model)) &&
           server_optional_json(server->client, &request, properties);
}

static bool ask_about(measured_server *server) {
    json_t *properties = NULL, *models = NULL;
    double stall = server->watch.stall_seconds;
    bool ok = server_optional_json(server->client, &(http_request){"/props", .stall_seconds = stall}, &properties) &&
              server_optional_json(server->client, &(http_request){"/v1/models", .stall_seconds = stall}, &models);
    const char *named = server->options->model_name;
    server->model = named ? named : copy_of(&server->memory, snug_result_string(models, "data.0.id"));
    ok = ok && ask_behind_router(server, &properties);
    server->build = copy_of(&server->memory, snug_result_string(properties, "build_info"));
    server->slots = count_in(properties, "total_slots");
    server->slot_length = count_in(properties, "default_generation_settings.n_ctx");
    if (!server->slot_length && json_array_size(json_object_get(models, "data")) == 1)
        server->slot_length = count_in(models, "data.0.max_model_len");
    json_decref(properties);
    json_decref(models);
    return ok && !server->memory.failed;
}

/* A server is silent while it reads a batch of the prompt, which on a CPU can take many minutes. */
static void set_patience(measured_server *server, int64_t prompt_tokens) {
    double reading = server->prefill_rate > 0 ? (double)prompt_tokens / server->prefill_rate : 0;
    double given = server->options->stall_seconds;
    server->watch.stall_seconds = server->prompts.stall_seconds =
        given > 0 ? given : DEFAULT_STALL_SECONDS + ceil(4 * reading);
}

bool server_open(snug_context *context, const snug_bench_options *options, measured_server *server) {
    *server = (measured_server){.memory = {.context = context}, .options = options};
    server->key = getenv(options->key_variable ? options->key_variable : "LLAMA_API_KEY");
    /* The name is not repeated: someone may have given the key itself. */
    if (options->key_variable && !(server->key && *server->key))
        return fail(context, "--key-variable takes the name of an environment variable, and that one is not set");
    /* Two runs must share neither prompts nor the seed that marks their requests. */
    if (!host_random(&server->prompts.random))
        return fail(context, "the system gives no random numbers");
    server->watch.own_seed = 1 + (int64_t)random_below(&server->prompts.random, INT32_MAX);
    set_patience(server, 0);
    return connect_to(server, root_address(&server->memory, options->targets.items[0])) && ask_about(server) &&
           prompt_source_open(context, &server->prompts);
}

void server_close(measured_server *server) {
    http_close(server->client);
    text_free(&server->prompts.prose);
    pool_free(&server->memory);
}

static json_t *request_body(const measured_server *server, const char *content, int64_t tokens) {
    json_t *body = json_pack("{s:s*, s:[{s:s, s:s}], s:I, s:I, s:i, s:b, s:b, s:{s:b}}", "model", server->model,
                             "messages", "role", "user", "content", content, "max_tokens", (json_int_t)tokens, "seed",
                             (json_int_t)server->watch.own_seed, "temperature", 0, "ignore_eos", true, "stream", true,
                             "stream_options", "include_usage", true);
    bool is_llama = server->slots;
    return result_finish(body, !is_llama || json_object_update_new(body, json_pack("{s:b, s:b}", "cache_prompt", false,
                                                                                   "return_progress", true)) == 0);
}

static bool prepare(measured_server *server, pool *memory, round_request request, stream *item) {
    item->context = memory->context;
    item->stall_seconds = server->watch.stall_seconds;
    return prompt_make(memory, &server->prompts, request.prompt_tokens, &item->prompt) &&
           (item->client = http_open(memory->context, server->address, server->key)) &&
           ((item->body = request_body(server, item->prompt.content, request.generated_tokens)) ||
            fail(memory->context, "cannot write a request: is the model's name UTF-8?"));
}

static void *run_stream(void *user) {
    stream *item = user;
    item->ok = chat_stream(item->context, item->client, item->body, item->stall_seconds, &item->timing);
    atomic_store(&item->has_ended, true);
    return NULL;
}

static bool ends_soon(stream *item) {
    for (double deadline = host_seconds() + LOOK_SECONDS; !atomic_load(&item->has_ended); usleep(POLL_MICROSECONDS))
        if (host_seconds() > deadline)
            return false;
    pthread_join(item->thread, NULL);
    return true;
}

static bool run_streams(measured_server *server, stream *streams, int64_t count) {
    snug_context *context = server->memory.context;
    bool ok = true;
    for (stream *item = streams; ok && item < streams + count; item++)
        ok = item->running =
            pthread_create(&item->thread, NULL, run_stream, item) == 0 || fail(context, "cannot start a thread");
    for (stream *item = streams; item < streams + count; item++) {
        while (item->running && !ends_soon(item))
            ok = ok && !atomic_load(&context->failed) && watch_look(&server->watch, count);
        ok &= item->ok;
    }
    return ok;
}

/* The first token comes from the prompt's pass, so decoding made one fewer than was generated. Every stream's
 * clock starts with the first token of any: one that waited for a slot, and then ran alone, was not faster. */
static void summarise(const stream *streams, int64_t count, round_outcome *out) {
    double share = 1 / (double)count, decoded = 0, first = INFINITY, last = -INFINITY;
    for (const stream *item = streams; item < streams + count; item++)
        first = fmin(first, item->timing.ended - item->timing.decode_seconds);
    for (const stream *item = streams; item < streams + count; item++) {
        const stream_timing *timing = &item->timing;
        double prompt = isnan(timing->prompt_tokens) ? round(item->prompt.tokens) : timing->prompt_tokens;
        out->has_timings &= timing->has_timings;
        out->counts_prompt &= !isnan(timing->prompt_tokens);
        out->prompt_tokens += share * prompt;
        out->cached_tokens += share * timing->cached_tokens;
        out->generated_tokens += share * timing->generated_tokens;
        out->prefill_rate += share * (prompt - timing->cached_tokens) / timing->prefill_seconds;
        bool is_timed = timing->generated_tokens > 1 && timing->decode_seconds > 0;
        double waited = timing->ended - timing->decode_seconds - first;
        out->decode_rate += is_timed ? share * (timing->generated_tokens - 1) / (waited + timing->decode_seconds) : NAN;
        decoded += timing->generated_tokens - 1;
        last = fmax(last, timing->ended);
    }
    out->total_rate = isnan(out->decode_rate) ? NAN : decoded / (last - first);
}

bool server_round(measured_server *server, round_request request, round_outcome *outcome) {
    pool memory = {.context = server->memory.context};
    *outcome = (round_outcome){.has_timings = true, .counts_prompt = true};
    stream *streams = POOL_ARRAY(&memory, stream, request.streams);
    if (!streams)
        return false;
    set_patience(server, request.streams * request.prompt_tokens);
    bool ok = true;
    for (int64_t i = 0; ok && i < request.streams; i++)
        ok = prepare(server, &memory, request, &streams[i]);
    ok = ok && watch_begin(&server->watch);
    double started = host_seconds();
    ok = ok && run_streams(server, streams, request.streams);
    outcome->seconds = host_seconds() - started;
    if (ok) {
        summarise(streams, request.streams, outcome);
        prompt_learn(&server->prompts, streams->prompt, streams->timing.prompt_tokens);
        server->prefill_rate = outcome->prefill_rate;
        double each = outcome->prompt_tokens - outcome->cached_tokens + outcome->generated_tokens;
        ok = watch_end(&server->watch, round(each * (double)request.streams), &outcome->load);
    }
    for (int64_t i = 0; i < request.streams; i++) {
        http_close(streams[i].client);
        json_decref(streams[i].body);
    }
    pool_free(&memory);
    return ok;
}
