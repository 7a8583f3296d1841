#include "serving_flags.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    snug_ledger_options ledger;
    const char *repository;
} ledger_flags;

#define AT(member) offsetof(ledger_flags, member)

static const flag FLAGS[] = {
    {"[MODEL]", NULL, FLAG_STRING, AT(ledger.model),
     "a GGUF or only its header, a checkpoint's folder, or a name on the hub"},
    {"-m --model", "FILE", FLAG_STRING, AT(ledger.model), "the same, as llama-server takes it"},
    {"-hf -hfr --hf-repo", "NAME", FLAG_STRING, AT(repository), "likewise, on the hub (default: its Q4_K_M)"},
    {"--recipe", "FILE", FLAG_STRING, AT(ledger.recipe), "size what this recipe would make of it"},
    HEADING("Checking the ledger"),
    {"--verify", NULL, FLAG_SWITCH, AT(ledger.verify), "boot llama-server, and compare"},
    {"--server", "PROGRAM", FLAG_STRING, AT(ledger.server), "the llama-server to boot"},
    {"--log", "FILE", FLAG_STRING, AT(ledger.log), "compare with a log of llama-server -lv 4"},
    HEADING("The machine"),
    {0},
};

static snug_result *ledger(snug_context *context, const ledger_flags *options) {
    if (!options->repository)
        return snug_ledger(context, &options->ledger);
    char *name = NULL;
    if (options->ledger.model ||
        asprintf(&name, "%s%s", options->repository, strchr(options->repository, ':') ? "" : ":Q4_K_M") < 0) {
        complain(options->ledger.model ? "give a model or -hf, not both" : "out of memory");
        return NULL;
    }
    snug_ledger_options on_hub = options->ledger;
    on_hub.model = name;
    snug_result *result = snug_ledger(context, &on_hub);
    free(name);
    return result;
}

COMMAND(ledger_command, ledger, ledger_flags, .name = "ledger",
        .summary = "itemise the memory that llama-server will take, and say whether it fits",
        .example = "snug ledger model.gguf -c 32768 --ram 16GB --vram 8GB", .more_flags = SERVING_FLAGS,
        .more_offset = AT(ledger.serving), .takes_pasted_flags = true);
