/* Sealed rows of tokens. docs/panels.md describes the commands and the formats. */
#ifndef SNUG_PANEL_H
#define SNUG_PANEL_H

#include "core.h"

typedef struct {
    const char *model;    /* only its tokenizer is read */
    snug_strings sources; /* [DOMAIN=]FILE */
    const char *built_in; /* "calibration" or "held-out", beside any sources */
    const char *output;
    int64_t row_length; /* 512 */
    int64_t tokens;     /* 0: all */
    bool equal_domains;
    bool pack;
    snug_strings fields; /* of JSON records */
    bool whole_chats;    /* score all of a chat, and not the assistant's replies alone */
} snug_panel_build_options;

snug_result *snug_panel_build(snug_context *context, const snug_panel_build_options *options);

typedef struct {
    const char *panel;  /* a panel or a capture plan */
    const char *model;  /* if given, its tokenizer is checked too */
    const char *output; /* the table of rows; rows.tsv beside the panel */
} snug_panel_verify_options;

snug_result *snug_panel_verify(snug_context *context, const snug_panel_verify_options *options);

typedef struct {
    const char *plan;
    const char *token_ids; /* where the file is not at the place that the plan names */
    const char *model;     /* if given, the panel is sealed to its tokenizer */
    const char *output;
} snug_panel_import_options;

snug_result *snug_panel_import(snug_context *context, const snug_panel_import_options *options);

typedef struct {
    const char *panel;
    const char *output; /* the plan; its token ids go beside it */
} snug_panel_export_options;

snug_result *snug_panel_export(snug_context *context, const snug_panel_export_options *options);

typedef struct {
    const char *panel;
    const char *url;     /* a server, or its completions endpoint */
    const char *model;   /* the name that the server knows it by; by default the only one that it lists */
    const char *api_key; /* never recorded */
    snug_optional first_row;
    double timeout; /* seconds for a row; 600 */
} snug_panel_send_options;

snug_result *snug_panel_send(snug_context *context, const snug_panel_send_options *options);

#endif
