#include "command.h"

#define AT(member) offsetof(snug_imatrix_make_options, member)

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, AT(model), "a GGUF, a checkpoint folder or a hub name"},
    {"-o --output", "FILE", FLAG_STRING, AT(output), "the matrix to write"},
    {"--format --output-format", "gguf|dat", FLAG_STRING, AT(format), "default: dat for *.dat, otherwise gguf"},
    {"-f --calibration", "FILE", FLAG_STRINGS, AT(calibration),
     "text, a folder, JSON Lines or a panel; may repeat (the built-in text)"},
    {"--tokens", "N", FLAG_COUNT, AT(tokens), "the most tokens of text to use (all of yours; 32k of the built-in)"},
    {"-c --row-length", "N", FLAG_COUNT, AT(row_length), "tokens in a row (512)"},
    {"--vocab-sweep", NULL, FLAG_SWITCH, AT(vocabulary_sweep), "add rows that hold every token of the vocabulary"},
    {"--process-output", NULL, FLAG_SWITCH, AT(process_output),
     "add an entry for the head, or for an embedding tied to it"},
    {0},
};

COMMAND(imatrix_make_command, snug_imatrix_make, snug_imatrix_make_options, .name = "imatrix make",
        .summary = "compute an importance matrix for llama-quantize",
        .example = "snug imatrix make model.gguf -o imatrix.gguf");
