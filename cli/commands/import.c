#include "command.h"

static const flag FLAGS[] = {
    {"SOURCE", NULL, FLAG_STRING, offsetof(snug_import_options, source),
     "a checkpoint's folder, OWNER/NAME[:TYPE][@REVISION] on the hub, or a GGUF"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_import_options, output), "the GGUF (default: NAME-TYPE.gguf)"},
    {0},
};

COMMAND(import_command, snug_import, snug_import_options, .name = "import",
        .summary = "convert a model to one GGUF, losslessly",
        .example = "snug import HuggingFaceTB/SmolLM2-135M-Instruct -o original.gguf");
