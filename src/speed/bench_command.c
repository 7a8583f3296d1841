/* snug bench: which kind, and the options that do not go with it. */
#include "speed/bench.h"

#include "base/file.h"
#include "ledger/settings.h"

#include <string.h>

enum { MAX_ROUNDS = 1000, MAX_STREAMS = 256, MAX_TOKENS = 1 << 22 };

/* "localhost:8080" needs no scheme. */
static bool is_address(const char *target) {
    return strstr(target, "://") || (strchr(target, ':') && !strcasestr(target, ".gguf") && !file_exists(target));
}

static bool check_server_options(snug_context *context, const snug_bench_options *options) {
    if (options->targets.count > 1 || options->second || options->second_threads)
        return fail(context, "a server is measured alone; only models can be compared");
    return !serving_is_given(&options->serving) ||
           fail(context, "a running server keeps the flags that it was started with; leave out -c, -ngl and the like");
}

static bool check_model_options(snug_context *context, const snug_bench_options *options) {
    if (options->targets.count > 2)
        return fail(context, "bench compares two models at most");
    return !(options->model_name || options->key_variable || options->streams || options->prompt_tokens ||
             options->depth || options->stall_seconds > 0) ||
           fail(context, "--model-name, --key-variable, --streams, --prompt-tokens, --depth and --stall are for a "
                         "server; for a model, -c sets the depth and -ub the prompt");
}

static bool check_counts(snug_context *context, const snug_bench_options *options) {
    return (options->targets.count || fail(context, "bench needs a model or a server's address")) &&
           settings_within(context, "--rounds", options->rounds, 0, MAX_ROUNDS) &&
           settings_within(context, "--generate", options->generate, 0, MAX_TOKENS) &&
           settings_within(context, "--streams", options->streams, 0, MAX_STREAMS) &&
           settings_within(context, "--prompt-tokens", options->prompt_tokens, 0, MAX_TOKENS) &&
           settings_within(context, "--depth", options->depth, 0, MAX_TOKENS);
}

snug_result *snug_bench(snug_context *context, const snug_bench_options *options) {
    BEGIN_COMMAND(context);
    bool is_server = false;
    for (size_t i = 0; i < options->targets.count; i++)
        is_server |= is_address(options->targets.items[i]);
    if (!check_counts(context, options) || !(is_server ? check_server_options : check_model_options)(context, options))
        return NULL;
    json_t *result = result_new(context, "snug.bench/1");
    bool ok = result && result_set(context, result, "kind", json_string(is_server ? "server" : "model")) &&
              result_set(context, result, "notes", json_array()) &&
              (is_server ? bench_server : bench_models)(context, options, result);
    if (!ok && json_array_size(json_object_get(result, "arms")))
        ok = result_set(context, result, "error", result_text(snug_error(context))) &&
             result_set(context, result, "verdict", json_string("ERROR"));
    return result_finish(result, ok);
}
