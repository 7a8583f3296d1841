#include "shared_flags.h"

typedef struct {
    snug_compare_options sides; /* first, so that its own offsets hold */
    snug_decision_options decisions;
} options_of_both;

static const flag FLAGS[] = {
    {"REFERENCE", NULL, FLAG_STRING, offsetof(snug_compare_options, reference),
     "a model, a capture, a llama-perplexity base file or a dump"},
    {"CANDIDATE", NULL, FLAG_STRINGS, offsetof(snug_compare_options, candidates), "one or more of the same"},
    {"--calibration", "FILE", FLAG_STRINGS, offsetof(snug_compare_options, calibration),
     "the text that calibrated the candidates, to tell whether the rows are held out"},
    {"--rows", "FILE", FLAG_STRING, offsetof(snug_compare_options, rows_output),
     "write each row's values as JSON Lines"},
    {"--seed", "N", FLAG_OPTIONAL, offsetof(snug_compare_options, seed), "of the resampling (default: 1)"},
    {"--answers", "N", FLAG_OPTIONAL, offsetof(snug_compare_options, answers),
     "questions put to each model, 0 to 16 (default: 3)"},
    ROWS_FLAGS(snug_compare_options),
    ARITHMETIC_FLAGS(snug_compare_options),
    DECISION_FLAGS(options_of_both),
    {0},
};

static snug_result *compare(snug_context *context, const options_of_both *options) {
    return options->decisions.path || options->decisions.pointer_head || options->decisions.temperature
               ? snug_compare_decisions(context, &options->sides, &options->decisions)
               : snug_compare(context, &options->sides);
}

COMMAND(compare_command, compare, options_of_both, .name = "compare",
        .summary = "measure how far candidates diverge from a reference",
        .example = "snug compare model.gguf small.gguf --text wiki.txt", .splits = true);
