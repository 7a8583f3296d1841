#include "shared_flags.h"

#define AT(member) offsetof(snug_bisect_options, member)

static const flag FLAGS[] = {
    {"REFERENCE", NULL, FLAG_STRING, AT(reference), "the model that the candidate was made from"},
    {"CANDIDATE", NULL, FLAG_STRING, AT(candidate), "a GGUF, or a simulated type: int8-b32, int8-b16 or int8-aff32"},
    RULE_FLAGS(snug_bisect_options),
    {"-o --output", "FILE", FLAG_STRING, AT(output), "the repaired GGUF (default: CANDIDATE-repaired.gguf)"},
    {"--recipe", "FILE", FLAG_STRING, AT(recipe), "its recipe (default: NAME.recipe.txt for NAME.gguf)"},
    {"--activations", "KIND", FLAG_STRING, AT(activations), "q8 (the default) or float"},
    HEADING("Text to score"),
    {"--text", "[DOMAIN=]FILE", FLAG_STRINGS, AT(rows.text), "text to score (default: the built-in held-out text)"},
    {"--panel", "P", FLAG_STRING, AT(rows.panel), "sealed rows, in place of text"},
    {"--held-out", "FILE", FLAG_STRINGS, AT(held_out), "rows that never choose (default: 40% of the documents)"},
    {"-c --row-length", "N", FLAG_COUNT, AT(rows.row_length), "tokens in a row of text (default: 64)"},
    {"--tokens", "N", FLAG_COUNT, AT(rows.tokens), "use at most this many tokens of text (default: 12288)"},
    {"--score-from", "N", FLAG_OPTIONAL, AT(rows.score_from), "the first scored position of each row (default: 1)"},
    HEADING("The search"),
    {"--target", "R", FLAG_STRING, AT(target), "a stricter rule for the search alone (default: the rule)"},
    {"--max-share", "X", FLAG_REAL, AT(max_share), "restore at most this share of the blocks' weights (default: 0.25)"},
    {"--max-size", "SIZE", FLAG_SIZE, AT(max_size), "the repair's largest size, in place of that default"},
    {"--base-type", "TYPE", FLAG_STRINGS, AT(base_types), "a type to try under the whole model (default: the next up)"},
    {"--restore-type", "TYPE", FLAG_STRING, AT(restore_type), "of restored tensors (default: the reference's)"},
    DECISION_FLAGS(snug_bisect_options),
    RED_FLAG(snug_bisect_options),
    {"--observed", "FILE", FLAG_STRING, AT(observed), "the candidate's {id, source, probs} from its own runtime"},
    {0},
};

COMMAND(bisect_command, snug_bisect, snug_bisect_options, .name = "bisect",
        .summary = "find the tensors to blame for a FAIL, and the cheapest repair",
        .example = "snug bisect original.gguf small.gguf --rule rule.json -o repaired.gguf");
