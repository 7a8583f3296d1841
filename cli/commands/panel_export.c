#include "command.h"

static const flag FLAGS[] = {
    {"PANEL", NULL, FLAG_STRING, offsetof(snug_panel_export_options, panel), "the panel to read"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_panel_export_options, output),
     "the plan to write; its token ids go beside it"},
    {0},
};

COMMAND(panel_export_command, snug_panel_export, snug_panel_export_options, .name = "panel export",
        .summary = "write a panel as a capture plan and a file of token ids",
        .example = "snug panel export my.panel -o capture-plan.json");
