#include "serving_flags.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    snug_bench_options bench;
    const char *versus;
} bench_arguments;

#define AT(member) offsetof(bench_arguments, bench.member)

static const flag FLAGS[] = {
    {"TARGET", NULL, FLAG_STRINGS, AT(targets), "a GGUF, two to compare, or a running server's URL"},
    {"--versus", "FLAGS", FLAG_STRING, offsetof(bench_arguments, versus),
     "compare with these flags added, as in '-ctk q8_0 -t 4'"},
    {"--rounds", "N", FLAG_COUNT, AT(rounds), "repeats (default: 1; 4 in a comparison; 3 for a server)"},
    {"-n --generate", "N", FLAG_COUNT, AT(generate), "tokens to decode (default: a quarter of -ub; 128 for a server)"},
    HEADING("A running server"),
    {"--streams", "N", FLAG_COUNT, AT(streams), "concurrent streams (default: its slots, from 2 to 4)"},
    {"--prompt-tokens", "N", FLAG_COUNT, AT(prompt_tokens), "the prompt for prefill (default: 2048)"},
    {"--depth", "N", FLAG_COUNT, AT(depth), "the prompt before decoding at depth (default: 8192)"},
    {"--model-name", "NAME", FLAG_STRING, AT(model_name), "the model to ask for (default: its first)"},
    {"--key-variable", "NAME", FLAG_STRING, AT(key_variable),
     "the environment variable with its key (default: LLAMA_API_KEY)"},
    {"--stall", "SECONDS", FLAG_REAL, AT(stall_seconds),
     "silence before giving up (default: 120, and more for a long prompt)"},
    HEADING("The machine"),
    {0},
};

static const command VERSUS = {.name = "bench", .flags = (const flag[]){{0}}, .more_flags = SERVING_FLAGS};

/* The second side is the first with more flags; its -ot rules replace the first's. */
static snug_result *compare_settings(snug_context *context, snug_bench_options options, int count, char **words) {
    common_options common = {0};
    snug_serving parsed = options.serving;
    parsed.tensor_overrides = (snug_strings){0};
    snug_result *result = NULL;
    const snug_settings *shared = &common.settings;
    if (flags_parse(&VERSUS, count, words, &common, &parsed) &&
        (!(shared->cpu || shared->memory || shared->device_memory || shared->force || common.json || common.quiet ||
           common.help) ||
         complain("--versus takes llama-server's flags and -t; snug's own do not change what is timed"))) {
        snug_serving second = parsed;
        if (!second.tensor_overrides.count)
            second.tensor_overrides = options.serving.tensor_overrides;
        options.second = &second;
        options.second_threads = common.settings.threads;
        result = snug_bench(context, &options);
    }
    flags_release(&VERSUS, &parsed);
    return result;
}

static snug_result *bench(snug_context *context, const bench_arguments *given) {
    if (!given->versus)
        return snug_bench(context, &given->bench);
    char *line = strdup(given->versus), **words = (char **)calloc(strlen(given->versus) + 1, sizeof *words),
         *rest = line;
    int count = 0;
    while (line && words && (words[count] = strtok_r(rest, " \t\n", &rest)))
        count++;
    if (!line || !words)
        complain("out of memory");
    snug_result *result = line && words ? compare_settings(context, given->bench, count, words) : NULL;
    free((void *)words);
    free(line);
    return result;
}

COMMAND(bench_command, bench, bench_arguments, .name = "bench",
        .summary = "measure the speed of a model over depth, or of a running server",
        .example = "snug bench model.gguf -c 8192", .more_flags = SERVING_FLAGS, .more_offset = AT(serving));
