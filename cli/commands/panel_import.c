#include "command.h"

static const flag FLAGS[] = {
    {"PLAN", NULL, FLAG_STRING, offsetof(snug_panel_import_options, plan), "a capture plan of schema_version 1"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_panel_import_options, output), "the panel to write"},
    {"--token-ids", "FILE", FLAG_STRING, offsetof(snug_panel_import_options, token_ids),
     "the plan's token ids, if they are not beside it"},
    {"-m --model", "MODEL", FLAG_STRING, offsetof(snug_panel_import_options, model),
     "seal the panel to this model's tokenizer"},
    {0},
};

COMMAND(panel_import_command, snug_panel_import, snug_panel_import_options, .name = "panel import",
        .summary = "make a panel from a capture plan", .example = "snug panel import capture-plan.json -o glm.panel");
