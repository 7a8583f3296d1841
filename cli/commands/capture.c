#include "shared_flags.h"

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, offsetof(snug_capture_options, model), "a GGUF, a checkpoint folder or a hub name"},
    {"-o --output", "REF", FLAG_STRING, offsetof(snug_capture_options, output), "the file to write"},
    {"--format", "NAME", FLAG_STRING, offsetof(snug_capture_options, format),
     "snug (the default), or llama-perplexity for a base file"},
    ROWS_FLAGS(snug_capture_options),
    ARITHMETIC_FLAGS(snug_capture_options),
    {0},
};

static snug_result *run(snug_context *context, const void *options) {
    return snug_capture(context, options);
}

const command capture_command = {
    .name = "capture",
    .summary = "store a model's outputs as a reference for later comparisons",
    .example = "snug capture model.gguf --text wiki.txt -o model.ref",
    .flags = FLAGS,
    .options_size = sizeof(snug_capture_options),
    .run = run,
    .splits = true,
};
