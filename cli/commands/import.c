#include "command.h"

static const flag FLAGS[] = {
    {"SOURCE", NULL, FLAG_STRING, offsetof(snug_import_options, source),
     "a checkpoint's folder, OWNER/NAME[@REVISION] on the hub, or a GGUF"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_import_options, output), "the GGUF (default: NAME-TYPE.gguf)"},
    {0},
};

static snug_result *run(snug_context *context, const void *options) {
    return snug_import(context, options);
}

const command import_command = {
    .name = "import",
    .summary = "convert a model to one GGUF, losslessly",
    .example = "snug import HuggingFaceTB/SmolLM2-135M-Instruct -o original.gguf",
    .flags = FLAGS,
    .options_size = sizeof(snug_import_options),
    .run = run,
};
