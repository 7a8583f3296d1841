#include "shared_flags.h"

typedef struct {
    snug_inspect_options listing;
    bool sensitivity;
    snug_calibration calibration;
} inspect_options;

#define AT(member) offsetof(inspect_options, member)

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, AT(listing.source),
     "a GGUF or only its header, a checkpoint's folder, or OWNER/NAME[:TYPE] on the hub"},
    {"--hash", NULL, FLAG_SWITCH, AT(listing.hash), "read the whole model, for its SHA-256"},
    {"--sensitivity", NULL, FLAG_SWITCH, AT(sensitivity),
     "calibrate, and predict KLD by layer and kind; each flag of calibration implies it"},
    CALIBRATION_FLAGS(inspect_options, "32k; more for a wide model"),
    {0},
};

static bool is_set(const snug_calibration *given) {
    return given->text.count || given->tokens || given->row_length || given->vocabulary_sweep || given->work;
}

static snug_result *inspect(snug_context *context, const inspect_options *options) {
    return options->sensitivity || is_set(&options->calibration)
               ? snug_sensitivity(context, options->listing.source, &options->calibration)
               : snug_inspect(context, &options->listing);
}

COMMAND(inspect_command, inspect, inspect_options, .name = "inspect",
        .summary = "list a model's tensors, types and true bits per weight, or their sensitivity",
        .example = "snug inspect small.gguf");
