/* panel send: each row as raw token ids to a completions endpoint, one at a time and in order, for capture hooks. */
#include "base/http.h"
#include "panel/capture_plan.h"

#include "base/limited_json.h"

#include <string.h>
#include <time.h>

typedef struct {
    pool memory;
    const snug_panel_send_options *options;
    panel rows;
    http_client *client;
    const char *path, *model;
    struct timespec started;
    int64_t tokens, confirmed_rows;
    bool is_unloaded; /* a router tells a model's vocabulary only once a request has loaded it */
} sender;

/* The client gets the server's root, so that its list of models can be asked for too. */
static bool connect_to_server(sender *state) {
    static const char *const ENDINGS[][2] = {{"/v1/completions", "/v1/completions"},
                                             {"/completions", "/completions"},
                                             {"/completion", "/completion"},
                                             {"/v1", "/v1/completions"},
                                             {"", "/v1/completions"}};
    const char *url = state->options->url;
    size_t length = strcspn(url, "?#"), which = 0;
    const char *query = url + length;
    while (length && url[length - 1] == '/')
        length--;
    for (size_t size;
         (size = strlen(ENDINGS[which][0])) > length || memcmp(url + length - size, ENDINGS[which][0], size) != 0;)
        which++;
    state->path = ENDINGS[which][1];
    const char *root = pool_format(&state->memory, "%.*s%s", (int)(length - strlen(ENDINGS[which][0])), url, query);
    state->client = root ? http_open(state->memory.context, root, state->options->api_key) : NULL;
    return state->client != NULL;
}

static const json_t *find_model(const json_t *models, const char *name) {
    for (size_t i = 0; name && i < json_array_size(models); i++) {
        const char *id = snug_result_string(json_array_get(models, i), "id");
        if (id && strcmp(id, name) == 0)
            return json_array_get(models, i);
    }
    return json_array_size(models) == 1 ? json_array_get(models, 0) : NULL;
}

/* llama-server lists its vocabulary's size, which is all that a server tells of its tokenizer. */
static bool choose_model(sender *state, const json_t *models) {
    snug_context *context = state->memory.context;
    const json_t *model = find_model(models, state->model);
    if (!state->model && json_array_size(models) > 1)
        return fail(context, "%s serves %zu models; name one with --model", http_address(state->client),
                    json_array_size(models));
    json_int_t vocabulary = json_integer_value(result_get(model, "meta.n_vocab"));
    if (vocabulary && vocabulary != state->rows.vocabulary)
        return fail(context,
                    "the server's model has a different tokenizer: a vocabulary of %lld, and the panel's has %lld",
                    (long long)vocabulary, (long long)state->rows.vocabulary);
    state->is_unloaded = !vocabulary && json_object_get(model, "status");
    if (!state->model && snug_result_string(model, "id"))
        state->model = pool_format(&state->memory, "%s", snug_result_string(model, "id"));
    return !state->memory.failed;
}

/* A server need not list its models. */
static bool ask_for_models(sender *state) {
    http_request request = {.path = "/v1/models", .total_seconds = state->options->timeout};
    http_reply reply;
    bool ok = http_send(state->client, &request, &reply);
    json_t *list = ok && reply.status == 200 ? limited_json_load(reply.body.bytes, reply.body.length, 0, NULL) : NULL;
    ok = ok && choose_model(state, json_object_get(list, "data"));
    json_decref(list);
    text_free(&reply.body);
    return ok;
}

/* A hook sees no position that comes from a prefix cache. cache_prompt turns off llama-server's, and a cache_salt that
 * is never used again turns off vLLM's. */
static json_t *describe_request(const sender *state, size_t index) {
    json_t *salt = json_sprintf("%lld-%ld-%zu", (long long)state->started.tv_sec, state->started.tv_nsec, index);
    return json_pack("{s:s*, s:o, s:i, s:i, s:b, s:b, s:o, s:s}", "model", state->model, "prompt",
                     tokens_to_json(state->rows.rows[index]), "max_tokens", 1, "temperature", 0, "add_special_tokens",
                     false, "cache_prompt", false, "cache_salt", salt, "request_id", state->rows.labels[index].id);
}

static const json_t *either_path(const json_t *reply, const char *openai, const char *native) {
    return result_get(reply, openai) ? result_get(reply, openai) : result_get(reply, native);
}

static bool check_reply(sender *state, const json_t *reply, int64_t length) {
    snug_context *context = state->memory.context;
    const json_t *read = either_path(reply, "usage.prompt_tokens", "tokens_evaluated");
    json_int_t cached =
        json_integer_value(either_path(reply, "usage.prompt_tokens_details.cached_tokens", "timings.cache_n"));
    if (!either_path(reply, "choices", "content"))
        return fail(context, "the reply is not a completion");
    if (json_is_integer(read) && json_integer_value(read) != length)
        return fail(context, "the server read %lld tokens of a row of %lld, so a capture would not line up",
                    (long long)json_integer_value(read), (long long)length);
    if (cached > 0)
        return fail(context,
                    "the server took %lld tokens from its prefix cache, which a capture would miss; turn it off",
                    (long long)cached);
    state->confirmed_rows += json_is_integer(read);
    state->tokens += length;
    return true;
}

static bool send_row(sender *state, size_t index) {
    json_t *body = describe_request(state, index);
    if (!body)
        return fail(state->memory.context, "out of memory, or the model's name is not UTF-8");
    http_request request = {.path = state->path, .body = body, .stall_seconds = state->options->timeout};
    json_t *reply = http_json(state->client, &request);
    bool ok = reply && check_reply(state, reply, state->rows.rows[index].length);
    json_decref(reply);
    json_decref(body);
    return ok;
}

static bool send_rows(sender *state) {
    snug_context *context = state->memory.context;
    int64_t first = state->options->first_row.value, count = (int64_t)state->rows.count;
    if (first < 0 || first >= count)
        return fail(context, "--first-row must be 0 to %lld", (long long)count - 1);
    if (!connect_to_server(state) || !ask_for_models(state))
        return false;
    for (int64_t i = first; i < count; i++)
        if (!context_progress(context, "sending rows", (double)(i - first) / (double)(count - first)) ||
            !send_row(state, (size_t)i) || (i == first && state->is_unloaded && !ask_for_models(state)))
            return fail_within(context, "row %lld (go on with --first-row %lld)", (long long)i, (long long)i);
    return context_progress(context, "sending rows", 1);
}

static bool describe(const sender *state, json_t *result) {
    snug_context *context = state->memory.context;
    json_int_t first = state->options->first_row.value;
    text endpoint = {0};
    text_printf(&endpoint, "%s%s", http_address(state->client), state->path);
    bool ok = panel_add_inputs(context, &state->rows, "panel", result) &&
              result_set(context, result, "settings",
                         json_pack("{s:o, s:o, s:I}", "url", result_text(endpoint.bytes), "model",
                                   result_text(state->model), "first_row", first)) &&
              result_set(context, result, "panel", panel_summary(context, &state->rows)) &&
              result_set(context, result, "sent",
                         json_pack("{s:I, s:I, s:I}", "rows", (json_int_t)state->rows.count - first, "tokens",
                                   (json_int_t)state->tokens, "confirmed_rows", (json_int_t)state->confirmed_rows));
    text_free(&endpoint);
    return ok;
}

snug_result *snug_panel_send(snug_context *context, const snug_panel_send_options *options) {
    BEGIN_COMMAND(context);
    sender state = {.memory = {.context = context}, .options = options, .model = options->model};
    clock_gettime(CLOCK_REALTIME, &state.started);
    json_t *result = result_new(context, "snug.panel_send/1");
    bool ok = result && ((options->panel && options->url) || fail(context, "name the panel and the server")) &&
              panel_load_either(context, options->panel, &state.rows) && send_rows(&state) && describe(&state, result);
    http_close(state.client);
    panel_free(&state.rows);
    pool_free(&state.memory);
    return result_finish(result, ok);
}
