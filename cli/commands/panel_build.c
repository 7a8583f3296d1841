#include "command.h"

#define AT(member) offsetof(snug_panel_build_options, member)

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, AT(model), "whose tokenizer and chat template to use"},
    {"[[DOMAIN=]FILE]", NULL, FLAG_STRINGS, AT(sources), "text, folders, JSON Lines, token ids or panels"},
    {"-o --output", "FILE", FLAG_STRING, AT(output), "the panel to write"},
    {"-c --row-length", "N", FLAG_COUNT, AT(row_length), "the longest row (512)"},
    {"--tokens", "N", FLAG_COUNT, AT(tokens), "keep this many, spread over domains and documents (all)"},
    {"--equal --equal-domains", NULL, FLAG_SWITCH, AT(equal_domains), "give every domain the same number of tokens"},
    {"--field", "NAME", FLAG_STRINGS, AT(fields), "a field of JSON records that holds text; may repeat"},
    {"--pack", NULL, FLAG_SWITCH, AT(pack), "join documents so that every row is full"},
    {"--whole-chats", NULL, FLAG_SWITCH, AT(whole_chats), "score all of a chat (only the assistant's replies)"},
    {"--built-in", "calibration|held-out", FLAG_STRING, AT(built_in), "use snug's own text, alone or beside files"},
    {0},
};

COMMAND(panel_build_command, snug_panel_build, snug_panel_build_options, .name = "panel build",
        .summary = "seal text, chats or token ids into rows of tokens",
        .example = "snug panel build model.gguf prose=book.txt chat=chats.jsonl --equal --tokens 32k -o my.panel");
