#include "command.h"

static const flag FLAGS[] = {
    {"IMATRIX...", NULL, FLAG_STRINGS, offsetof(snug_imatrix_merge_options, inputs), "two or more, in either format"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_imatrix_merge_options, output), "the matrix to write"},
    {"--format --output-format", "gguf|dat", FLAG_STRING, offsetof(snug_imatrix_merge_options, format),
     "default: dat for *.dat, otherwise gguf"},
    {"-c --chunk-size", "N", FLAG_COUNT, offsetof(snug_imatrix_merge_options, chunk_size),
     "tokens in each chunk of a .dat input, which does not record it (512)"},
    {0},
};

COMMAND(imatrix_merge_command, snug_imatrix_merge, snug_imatrix_merge_options, .name = "imatrix merge",
        .summary = "merge importance matrices, weighted by their tokens",
        .example = "snug imatrix merge prose.gguf code.dat -o both.gguf");
