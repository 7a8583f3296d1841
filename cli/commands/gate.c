#include "shared_flags.h"

static const flag FLAGS[] = {
    {"REFERENCE", NULL, FLAG_STRING, offsetof(snug_gate_options, reference),
     "a model, stored logits as for compare, or JSON Lines of {id, source, probs}"},
    {"CANDIDATE", NULL, FLAG_STRING, offsetof(snug_gate_options, candidate), "any of the same"},
    RULE_FLAGS(snug_gate_options),
    {"--chosen-on", "FILE", FLAG_STRINGS, offsetof(snug_gate_options, chosen_on),
     "text or decision rows that were used to choose the candidate"},
    {"--rows", "FILE", FLAG_STRING, offsetof(snug_gate_options, rows_output), "write each row's values as JSON Lines"},
    ROWS_FLAGS(snug_gate_options),
    ARITHMETIC_FLAGS(snug_gate_options),
    DECISION_FLAGS(snug_gate_options),
    RED_FLAG(snug_gate_options),
    {0},
};

COMMAND(gate_command, snug_gate, snug_gate_options, .name = "gate",
        .summary = "PASS, FAIL or INCONCLUSIVE, by a rule written beforehand",
        .example = "snug gate original.gguf small.gguf --rule rule.json --text held-out.txt");
