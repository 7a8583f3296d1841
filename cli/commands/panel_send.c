#include "command.h"

#include <stdlib.h>

#define AT(member) offsetof(snug_panel_send_options, member)

static const flag FLAGS[] = {
    {"PANEL", NULL, FLAG_STRING, AT(panel), "a panel or a capture plan"},
    {"URL", NULL, FLAG_STRING, AT(url), "a server, or its completions endpoint"},
    {"-m --model", "NAME", FLAG_STRING, AT(model), "the server's name for the model (the only one that it lists)"},
    {"--api-key", "KEY", FLAG_STRING, AT(api_key), "sent as a bearer key; LLAMA_API_KEY keeps it off the command line"},
    {"--first-row", "N", FLAG_OPTIONAL, AT(first_row), "start at this row, counting from 0"},
    {"--timeout", "SECONDS", FLAG_REAL, AT(timeout), "how long to wait for a row (600)"},
    {0},
};

static snug_result *panel_send(snug_context *context, const snug_panel_send_options *options) {
    snug_panel_send_options chosen = *options;
    if (!chosen.api_key)
        chosen.api_key = getenv("LLAMA_API_KEY");
    return snug_panel_send(context, &chosen);
}

COMMAND(panel_send_command, panel_send, snug_panel_send_options, .name = "panel send",
        .summary = "post a panel's rows to a server as raw token ids",
        .example = "snug panel send my.panel http://127.0.0.1:8080");
