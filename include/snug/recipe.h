/* Recipes and importance matrices. docs/recipes.md and docs/imatrix.md list the results' keys. */
#ifndef SNUG_RECIPE_H
#define SNUG_RECIPE_H

#include "core.h"

/* A recipe is the path of a file, or its rules themselves. A recipe's format is "tensor-type" for llama.cpp or
 * "custom-q" for ik_llama.cpp. */

typedef struct {
    const char *recipe;
    const char *model;  /* may be NULL; its header is enough */
    const char *base;   /* the type of tensors that no rule takes; Q8_0 */
    const char *format; /* whose llama-quantize will read it; told from the recipe */
    bool strict;        /* warnings fail too */
} snug_recipe_check_options;

snug_result *snug_recipe_check(snug_context *context, const snug_recipe_check_options *options);

typedef struct {
    const char *model;
    const char *format; /* custom-q if the file has ik_llama.cpp's types */
    const char *output; /* may be NULL */
} snug_recipe_show_options;

/* The llama-quantize command, and whatever that program cannot reproduce, also go out as notes. */
snug_result *snug_recipe_show(snug_context *context, const snug_recipe_show_options *options);

typedef struct {
    const char *first, *second; /* each a GGUF or a recipe */
    const char *model;          /* that recipes apply to; the other side, if that is a GGUF */
    const char *base;
} snug_recipe_diff_options;

snug_result *snug_recipe_diff(snug_context *context, const snug_recipe_diff_options *options);

/* An importance matrix's format is "gguf" or "dat". By default an output named *.dat is the latter. */

typedef struct {
    const char *model, *output, *format;
    snug_strings calibration; /* the built-in text */
    int64_t tokens;           /* all of the user's text; 32768 of the built-in */
    int64_t row_length;       /* 512 */
    bool vocabulary_sweep;    /* add rows that hold every token */
    bool process_output;      /* add an entry for the head */
} snug_imatrix_make_options;

snug_result *snug_imatrix_make(snug_context *context, const snug_imatrix_make_options *options);

typedef struct {
    const char *input, *output, *format;
    int64_t chunk_size; /* tokens in each chunk of a .dat, which does not record it; 512 */
} snug_imatrix_convert_options;

snug_result *snug_imatrix_convert(snug_context *context, const snug_imatrix_convert_options *options);

typedef struct {
    snug_strings inputs;
    const char *output, *format;
    int64_t chunk_size;
} snug_imatrix_merge_options;

snug_result *snug_imatrix_merge(snug_context *context, const snug_imatrix_merge_options *options);

typedef struct {
    const char *input;
    const char *model; /* may be NULL; its header is enough */
} snug_imatrix_stats_options;

snug_result *snug_imatrix_stats(snug_context *context, const snug_imatrix_stats_options *options);

#endif
