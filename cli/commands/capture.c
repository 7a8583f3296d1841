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

COMMAND(capture_command, snug_capture, snug_capture_options, .name = "capture",
        .summary = "store a model's outputs as a reference for later comparisons",
        .example = "snug capture model.gguf --text wiki.txt -o model.ref", .splits = true);
