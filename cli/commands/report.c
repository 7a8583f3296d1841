#include "command.h"

typedef struct {
    snug_report_options report;
    bool verify;
} report_options;

static const flag FLAGS[] = {
    {"RESULT", NULL, FLAG_STRINGS, offsetof(report_options, report.results),
     "the --json output of fit, inspect, compare, gate, bisect, ledger or bench"},
    {"-o --output", "FILE", FLAG_STRINGS, offsetof(report_options, report.outputs),
     "a page (.html), a model card (.md) or the plot alone (.svg); may repeat"},
    {"--title", "TEXT", FLAG_STRING, offsetof(report_options, report.title), "default: the model's name"},
    {"--verify", NULL, FLAG_SWITCH, offsetof(report_options, verify),
     "check the recorded hashes instead; GGUFs and folders may follow the results"},
    {0},
};

static snug_result *report(snug_context *context, const report_options *options) {
    if (!options->verify)
        return snug_report(context, &options->report);
    if (!options->report.outputs.count && !options->report.title)
        return snug_verify(context, options->report.results);
    complain("--verify writes nothing; leave out -o and --title");
    return NULL;
}

COMMAND(report_command, report, report_options, .name = "report",
        .summary = "publish results as a page, a model card or a plot; or verify them",
        .example = "snug report fit.json compare.json -o report.html");
