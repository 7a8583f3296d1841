#include "command.h"

static const flag FLAGS[] = {
    {"IMATRIX", NULL, FLAG_STRING, offsetof(snug_imatrix_convert_options, input), "in either format"},
    {"-o --output", "FILE", FLAG_STRING, offsetof(snug_imatrix_convert_options, output), "the matrix to write"},
    {"--format --output-format", "gguf|dat", FLAG_STRING, offsetof(snug_imatrix_convert_options, format),
     "default: dat for *.dat, otherwise gguf"},
    {"-c --chunk-size", "N", FLAG_COUNT, offsetof(snug_imatrix_convert_options, chunk_size),
     "tokens in each chunk of a .dat input, which does not record it (512)"},
    {0},
};

COMMAND(imatrix_convert_command, snug_imatrix_convert, snug_imatrix_convert_options, .name = "imatrix convert",
        .summary = "convert an importance matrix between GGUF and .dat",
        .example = "snug imatrix convert imatrix.gguf -o imatrix.dat");
