#include "command.h"

static const flag FLAGS[] = {
    {"IMATRIX", NULL, FLAG_STRING, offsetof(snug_imatrix_stats_options, input), "in either format"},
    {"[MODEL]", NULL, FLAG_STRING, offsetof(snug_imatrix_stats_options, model),
     "to check it against; its header is enough"},
    {0},
};

COMMAND(imatrix_stats_command, snug_imatrix_stats, snug_imatrix_stats_options, .name = "imatrix stats",
        .summary = "show an importance matrix's statistics, and what lacks data",
        .example = "snug imatrix stats imatrix.gguf model.gguf");
