#include "command.h"

static const flag FLAGS[] = {
    {"IMATRIX", NULL, FLAG_STRING, offsetof(snug_imatrix_stats_options, input), "in either format"},
    {"[MODEL]", NULL, FLAG_STRING, offsetof(snug_imatrix_stats_options, model),
     "to check it against; its header is enough"},
    {0},
};

static snug_result *run(snug_context *context, const void *options) {
    return snug_imatrix_stats(context, options);
}

const command imatrix_stats_command = {
    .name = "imatrix stats",
    .summary = "show an importance matrix's statistics, and what lacks data",
    .example = "snug imatrix stats imatrix.gguf model.gguf",
    .flags = FLAGS,
    .options_size = sizeof(snug_imatrix_stats_options),
    .run = run,
};
