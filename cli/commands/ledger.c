#include "serving_flags.h"

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, offsetof(snug_ledger_options, model), "a GGUF, or only its header"},
    {"--recipe", "FILE", FLAG_STRING, offsetof(snug_ledger_options, recipe), "size what this recipe would make of it"},
    {"--verify", NULL, FLAG_SWITCH, offsetof(snug_ledger_options, verify), "boot llama-server, and compare"},
    {"--server", "PROGRAM", FLAG_STRING, offsetof(snug_ledger_options, server), "the llama-server to boot"},
    {"--log", "FILE", FLAG_STRING, offsetof(snug_ledger_options, log), "compare with a log of llama-server -lv 4"},
    {0},
};

static snug_result *run(snug_context *context, const void *options) {
    return snug_ledger(context, options);
}

const command ledger_command = {
    .name = "ledger",
    .summary = "itemise the memory that llama-server will take, and say whether it fits",
    .example = "snug ledger model.gguf -c 32768 --ram 16GB --vram 8GB",
    .flags = FLAGS,
    .options_size = sizeof(snug_ledger_options),
    .run = run,
    .more_flags = SERVING_FLAGS,
    .more_offset = offsetof(snug_ledger_options, serving),
};
