/* References and divergence. docs/compare.md explains the options and the results. */
#ifndef SNUG_MEASURE_H
#define SNUG_MEASURE_H

#include "core.h"

/* Which positions are scored. A capture or a base file brings its own rows. */
typedef struct {
    const char *panel;        /* a sealed panel, or a capture plan */
    snug_strings text;        /* [DOMAIN=]FILE, in place of a panel */
    int64_t row_length;       /* 0: 512 */
    int64_t tokens;           /* at most this many of the text; 0: all, or 8,192 of the built-in text */
    snug_optional score_from; /* the first scored position of each row; 1 */
} snug_rows_options;

/* How models run. The last four need `engine`. */
typedef struct {
    const char *activations; /* q8 (the default) or float */
    bool engine;             /* in libllama itself, not by graph replay */
    snug_optional gpu_layers;
    const char *flash_attention; /* on, off or auto */
    const char *cache_type_k, *cache_type_v;
} snug_arithmetic_options;

typedef struct {
    const char *model, *output;
    const char *format; /* snug (the default) or llama-perplexity */
    snug_rows_options rows;
    snug_arithmetic_options arithmetic;
} snug_capture_options;

snug_result *snug_capture(snug_context *context, const snug_capture_options *options);

typedef struct {
    const char *reference; /* like each candidate: a model, a capture, a base file or a dump */
    snug_strings candidates;
    snug_rows_options rows;
    snug_arithmetic_options arithmetic;
    snug_strings calibration; /* the text that calibrated candidates which do not say so themselves */
    const char *rows_output;  /* JSON Lines, with the values of each row */
    snug_optional seed;       /* of the resampling */
    snug_optional answers;    /* questions put to each model, from 0 to 16; 3 */
} snug_compare_options;

snug_result *snug_compare(snug_context *context, const snug_compare_options *options);

#endif
