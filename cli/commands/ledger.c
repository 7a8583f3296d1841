#include "serving_flags.h"

/* So that a server's command line can be pasted, common flags that change no buffer are taken and dropped. */
typedef struct {
    snug_ledger_options ledger;
    snug_strings dropped_values, dropped_modes;
    bool dropped_switch;
} ledger_flags;

#define AT(member) offsetof(ledger_flags, member)

static const flag FLAGS[] = {
    {"[MODEL]", NULL, FLAG_STRING, AT(ledger.model),
     "a GGUF or only its header, a checkpoint's folder, or a name on the hub"},
    {"-m --model", "FILE", FLAG_STRING, AT(ledger.model), "the same, as llama-server takes it"},
    {"--recipe", "FILE", FLAG_STRING, AT(ledger.recipe), "size what this recipe would make of it"},
    HEADING("Checking the ledger"),
    {"--verify", NULL, FLAG_SWITCH, AT(ledger.verify), "boot llama-server, and compare"},
    {"--server", "PROGRAM", FLAG_STRING, AT(ledger.server), "the llama-server to boot"},
    {"--log", "FILE", FLAG_STRING, AT(ledger.log), "compare with a log of llama-server -lv 4"},
    HEADING("Ignored, so that a server's command can be pasted"),
    {"--host --port --alias", "VALUE", FLAG_STRINGS, AT(dropped_values), "they change no buffer"},
    {"--jinja --metrics", NULL, FLAG_SWITCH, AT(dropped_switch), "nor do these"},
    {"--fit", "MODE", FLAG_STRINGS, AT(dropped_modes), "the ledger is always that of --fit off"},
    HEADING("The machine"),
    {0},
};

static snug_result *ledger(snug_context *context, const ledger_flags *options) {
    return snug_ledger(context, &options->ledger);
}

COMMAND(ledger_command, ledger, ledger_flags, .name = "ledger",
        .summary = "itemise the memory that llama-server will take, and say whether it fits",
        .example = "snug ledger model.gguf -c 32768 --ram 16GB --vram 8GB", .more_flags = SERVING_FLAGS,
        .more_offset = AT(ledger.serving));
