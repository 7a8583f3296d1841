#include "command.h"

static const flag FLAGS[] = {
    {"PANEL", NULL, FLAG_STRING, offsetof(snug_panel_verify_options, panel), "a panel or a capture plan"},
    {"-m --model", "MODEL", FLAG_STRING, offsetof(snug_panel_verify_options, model),
     "also check that the ids mean the same in this model"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_panel_verify_options, output),
     "the table of rows (rows.tsv beside the panel)"},
    {0},
};

COMMAND(panel_verify_command, snug_panel_verify, snug_panel_verify_options, .name = "panel verify",
        .summary = "check every hash of a panel or a plan, and list its rows", .example = "snug panel verify my.panel");
