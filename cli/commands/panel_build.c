#include "command.h"

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, offsetof(snug_panel_build_options, model), "whose tokenizer and chat template to use"},
    {"[[DOMAIN=]FILE]", NULL, FLAG_STRINGS, offsetof(snug_panel_build_options, sources),
     "text, folders, JSON Lines, token ids or panels"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_panel_build_options, output), "the panel to write"},
    {"-c --row-length", "N", FLAG_COUNT, offsetof(snug_panel_build_options, row_length), "the longest row (512)"},
    {"--tokens", "N", FLAG_COUNT, offsetof(snug_panel_build_options, tokens),
     "keep this many, spread over domains and documents (all)"},
    {"--equal --equal-domains", NULL, FLAG_SWITCH, offsetof(snug_panel_build_options, equal_domains),
     "give every domain the same number of tokens"},
    {"--field", "NAME", FLAG_STRINGS, offsetof(snug_panel_build_options, fields),
     "a field of JSON records that holds text; may repeat"},
    {"--pack", NULL, FLAG_SWITCH, offsetof(snug_panel_build_options, pack), "join documents so that every row is full"},
    {"--built-in", "calibration|held-out", FLAG_STRING, offsetof(snug_panel_build_options, built_in),
     "use snug's own text in place of files"},
    {0},
};

static snug_result *run(snug_context *context, const void *options) {
    return snug_panel_build(context, options);
}

const command panel_build_command = {
    .name = "panel build",
    .summary = "seal text, chats or token ids into rows of tokens",
    .example = "snug panel build model.gguf prose=book.txt chat=chats.jsonl --equal --tokens 32k -o my.panel",
    .flags = FLAGS,
    .options_size = sizeof(snug_panel_build_options),
    .run = run,
};
