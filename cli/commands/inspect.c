#include "command.h"

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, offsetof(snug_inspect_options, source),
     "a GGUF or only its header, a checkpoint's folder, or OWNER/NAME on the hub"},
    {"--hash", NULL, FLAG_SWITCH, offsetof(snug_inspect_options, hash), "read the whole model, for its SHA-256"},
    {0},
};

static snug_result *run(snug_context *context, const void *options) {
    return snug_inspect(context, options);
}

const command inspect_command = {
    .name = "inspect",
    .summary = "list a model's tensors, types, bytes and true bits per weight",
    .example = "snug inspect small.gguf",
    .flags = FLAGS,
    .options_size = sizeof(snug_inspect_options),
    .run = run,
};
