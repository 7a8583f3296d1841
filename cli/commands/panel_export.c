#include "command.h"

static const flag FLAGS[] = {
    {"PANEL", NULL, FLAG_STRING, offsetof(snug_panel_export_options, panel), "the panel to read"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_panel_export_options, output),
     "the plan to write; its token ids go beside it"},
    {0},
};

static snug_result *run(snug_context *context, const void *options) {
    return snug_panel_export(context, options);
}

const command panel_export_command = {
    .name = "panel export",
    .summary = "write a panel as a capture plan and a file of token ids",
    .example = "snug panel export my.panel -o capture-plan.json",
    .flags = FLAGS,
    .options_size = sizeof(snug_panel_export_options),
    .run = run,
};
