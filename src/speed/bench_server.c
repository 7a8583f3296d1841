/* The four arms of a server's benchmark, from the quickest to the slowest. */
#include "speed/server_round.h"

#include "base/quantile.h"

#include <math.h>

enum {
    DEFAULT_ROUNDS = 3,
    DEFAULT_GENERATE = 128,
    SHORT_PROMPT = 64,
    DEFAULT_PROMPT = 2048,
    DEFAULT_DEPTH = 8192,
    SPARE_CELLS = 8,
};

typedef enum { ARM_DECODE, ARM_CONCURRENT, ARM_PREFILL, ARM_DEPTH, ARM_COUNT } arm_kind;

static const struct {
    const char *name, *phase;
} ARMS[ARM_COUNT] = {{"decode", "timing one stream"},
                     {"concurrent", "timing concurrent streams"},
                     {"prefill", "timing prefill"},
                     {"depth", "timing decode at depth"}};

typedef struct {
    snug_context *context;
    measured_server server;
    round_request requests[ARM_COUNT];
    int64_t rounds;
    json_t *arms;
    load_state worst_load;
    bool lost_sight, used_clock, guessed_prompt, hit_cache;
} server_bench;

/* A length that snug can only estimate keeps a fifth of the slot spare. */
static bool choose_length(server_bench *bench, const char *flag, int64_t given, int64_t usual, round_request *request) {
    const measured_server *server = &bench->server;
    int64_t room = server->slot_length ? server->slot_length - request->generated_tokens - SPARE_CELLS : INT32_MAX;
    if (room < MAX(given, 1))
        return fail(bench->context, "a slot holds %lld tokens, too few for %s and %lld generated ones",
                    (long long)server->slot_length, given ? flag : "a prompt", (long long)request->generated_tokens);
    request->prompt_tokens = MIN(given ? given : usual, server->prompts.can_tokenize ? room : room * 4 / 5);
    return true;
}

/* Slots may share one cache, so by default four streams together fit into one slot. */
static bool plan_arms(server_bench *bench) {
    const snug_bench_options *options = bench->server.options;
    int64_t length = bench->server.slot_length ? bench->server.slot_length : INT32_MAX;
    int64_t generate = options->generate ? options->generate : MAX(MIN(DEFAULT_GENERATE, length / 8), 2);
    int64_t brief = MIN(SHORT_PROMPT, length / 10), slots = bench->server.slots ? bench->server.slots : 4;
    round_request *requests = bench->requests;
    bench->rounds = options->rounds ? options->rounds : DEFAULT_ROUNDS;
    requests[ARM_DECODE] = requests[ARM_CONCURRENT] = requests[ARM_DEPTH] = (round_request){1, brief, generate};
    requests[ARM_CONCURRENT].streams = options->streams ? options->streams : MIN(MAX(slots, 2), 4);
    requests[ARM_PREFILL] = (round_request){.streams = 1, .generated_tokens = 1};
    return (generate >= 2 || fail(bench->context, "a server's decoding needs --generate 2 or more to be timed")) &&
           choose_length(bench, "--prompt-tokens", options->prompt_tokens, DEFAULT_PROMPT, &requests[ARM_PREFILL]) &&
           choose_length(bench, "--depth", options->depth, DEFAULT_DEPTH, &requests[ARM_DEPTH]);
}

/* The first call may wake the server or load its model. It also shows how the server counts, and what it tells. */
static bool make_first_call(server_bench *bench, json_t *result) {
    round_outcome first;
    round_request request = {1, bench->requests[ARM_DECODE].prompt_tokens, 2};
    return context_progress(bench->context, "making a first call", 0) &&
           server_round(&bench->server, request, &first) && watch_discover(&bench->server.watch) &&
           result_set(bench->context, result, "first_call_seconds", result_real(first.seconds));
}

static json_t *count_or_null(int64_t count) {
    return count ? json_integer(count) : json_null();
}

static bool describe_server(const server_bench *bench, json_t *result) {
    const measured_server *server = &bench->server;
    json_t *watched = json_array();
    if (server->watch.has_slots)
        json_array_append_new(watched, json_string("/slots"));
    if (server->watch.has_metrics)
        json_array_append_new(watched, json_string("/metrics"));
    return result_set(bench->context, result, "server",
                      json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "address", result_text(http_address(server->client)),
                                "model", result_text(server->model), "build", result_text(server->build), "slots",
                                count_or_null(server->slots), "slot_length", count_or_null(server->slot_length),
                                "watched", watched)) &&
           result_set(bench->context, result, "settings.rounds", json_integer(bench->rounds));
}

static json_t *round_json(arm_kind kind, const round_outcome *round, double rate) {
    return json_pack("{s:o, s:o*, s:o*, s:o, s:o, s:o, s:s}", "rate", result_real(rate), "each_rate",
                     kind == ARM_CONCURRENT ? result_real(round->decode_rate) : NULL, "prefill_rate",
                     kind == ARM_DEPTH ? result_real(round->prefill_rate) : NULL, "prompt_tokens",
                     result_real(round->prompt_tokens), "cached_tokens", result_real(round->cached_tokens),
                     "generated_tokens", result_real(round->generated_tokens), "load", load_name(round->load));
}

/* Each number of the arm is the median of its rounds'. */
static bool add_medians(server_bench *bench, json_t *arm, const json_t *rounds) {
    double *values = POOL_ARRAY(&bench->server.memory, double, bench->rounds);
    const char *key = NULL;
    json_t *first = NULL;
    bool ok = values;
    json_object_foreach(json_array_get(rounds, 0), key, first) {
        if (!ok || !json_is_number(first))
            continue;
        for (int64_t i = 0; i < bench->rounds; i++)
            values[i] = json_number_value(json_object_get(json_array_get(rounds, i), key));
        sort_doubles(values, bench->rounds);
        ok = result_set(bench->context, arm, key, result_real(sorted_quantile(values, bench->rounds, 0.5))) &&
             (first != result_get(rounds, "0.rate") ||
              result_set(bench->context, arm, "rate_range", json_pack("[f, f]", values[0], values[bench->rounds - 1])));
    }
    return ok;
}

static bool run_round(server_bench *bench, arm_kind kind, json_t *rounds, round_outcome *round) {
    if (!server_round(&bench->server, bench->requests[kind], round))
        return false;
    double rate = kind == ARM_PREFILL      ? round->prefill_rate
                  : kind == ARM_CONCURRENT ? round->total_rate
                                           : round->decode_rate;
    if (!(rate > 0 && isfinite(rate)))
        return fail(bench->context, "%s sent nothing to time: %s", http_address(bench->server.client),
                    kind == ARM_PREFILL           ? "it read no token of the prompt"
                    : round->generated_tokens < 2 ? "it stopped after one token or none"
                                                  : "its reply came in one piece, without timings");
    return result_append(bench->context, rounds, round_json(kind, round, rate));
}

static bool run_arm(server_bench *bench, arm_kind kind) {
    snug_context *context = bench->context;
    json_t *arm = json_pack("{s:s, s:I, s:[]}", "name", ARMS[kind].name, "streams",
                            (json_int_t)bench->requests[kind].streams, "rounds");
    json_t *rounds = json_object_get(arm, "rounds");
    load_state load = LOAD_QUIET;
    bool ok = arm || fail_out_of_memory(context), has_timings = true;
    for (int64_t i = 0; ok && i < bench->rounds; i++) {
        round_outcome round = {0};
        ok = context_progress(context, ARMS[kind].phase, (double)i / (double)bench->rounds) &&
             run_round(bench, kind, rounds, &round);
        load = MAX(load, round.load);
        has_timings &= round.has_timings;
        bench->guessed_prompt |= ok && !round.counts_prompt;
        bench->hit_cache |= round.cached_tokens > round.prompt_tokens / 2 && kind >= ARM_PREFILL;
    }
    ok = ok && add_medians(bench, arm, rounds) && result_set(context, arm, "load", json_string(load_name(load))) &&
         result_set(context, arm, "clock", json_string(has_timings ? "server" : "stream")) &&
         (json_array_append(bench->arms, arm) == 0 || fail_out_of_memory(context));
    bench->worst_load = ok ? MAX(bench->worst_load, load) : bench->worst_load;
    bench->lost_sight |= ok && load == LOAD_UNKNOWN;
    bench->used_clock |= ok && !has_timings;
    json_decref(arm);
    return ok || fail_within(context, "%s", ARMS[kind].phase);
}

static void add_notes(const server_bench *bench, json_t *result) {
    const measured_server *server = &bench->server;
    const struct {
        bool applies;
        const char *sentence;
    } notes[] = {
        {bench->worst_load == LOAD_FLOOR, "The server had other users' requests: a rate marked as a floor would be at "
                                          "least as high on a quiet server."},
        {bench->lost_sight,
         "snug cannot tell whether the server had other users: that needs llama-server's /slots or /metrics."},
        {bench->worst_load == LOAD_QUIET,
         "The server had no other requests. Other programs on its machine are not seen."},
        {bench->used_clock, "The server gives no timings, so these are by the stream's clock, and prefill includes "
                            "the network and any queue."},
        {bench->guessed_prompt, "The server does not count tokens: prompts are estimated at four bytes a token, and "
                                "each piece of a reply counts as one."},
        {bench->hit_cache, "The server took most of a prompt from its cache; prefill counts only the rest."},
        {server->slots && bench->requests[ARM_CONCURRENT].streams > server->slots,
         "There were more streams than slots, so some waited their turn."},
    };
    for (size_t i = 0; i < COUNT_OF(notes); i++)
        if (notes[i].applies)
            bench_add_note(result, notes[i].sentence);
}

bool bench_server(snug_context *context, const snug_bench_options *options, json_t *result) {
    server_bench bench = {.context = context, .arms = json_array()};
    /* The plan is made again once it is known whether the server counts tokens. */
    bool ok = result_set(context, result, "arms", bench.arms) && server_open(context, options, &bench.server) &&
              plan_arms(&bench) && make_first_call(&bench, result) && plan_arms(&bench) &&
              describe_server(&bench, result);
    for (arm_kind kind = 0; ok && kind < ARM_COUNT; kind++)
        ok = run_arm(&bench, kind);
    add_notes(&bench, result);
    server_close(&bench.server);
    return ok;
}
