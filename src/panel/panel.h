/* A panel: rows of token ids with where they came from, sealed by hashes. Every command that reads text makes one. */
#pragma once

#include "base/hash.h"
#include "engine/token_row.h"
#include "format/model_file.h"

typedef struct {
    const char *id, *domain;
    const char *document; /* rows of one document are resampled together */
    digest token_hash;    /* of the ids as little-endian int32 */
} row_label;

typedef struct {
    pool memory;
    token_row *rows;
    row_label *labels;
    size_t count;
    int64_t tokens;
    int64_t vocabulary;
    digest hash;           /* of the rows and their labels */
    digest tokenizer_hash; /* of the vocabulary: equal where ids mean the same */
} panel;

typedef enum { BUILT_IN_NONE, BUILT_IN_CALIBRATION, BUILT_IN_HELD_OUT } built_in_text;

typedef struct {
    snug_strings sources;   /* [DOMAIN=]FILE: text, a folder, JSON Lines, token ids or a stored panel */
    built_in_text built_in; /* used when there are no sources */
    int64_t row_length;     /* the longest row; 0 means 512 */
    bool pack;              /* join documents so that rows are full; a stored panel's rows stay as they are */
    int64_t max_tokens;     /* 0: all. The rows kept are spread over the domains and documents */
    int64_t min_tokens;     /* fewer is an error that says how much text is needed */
} panel_request;

/* Call panel_free whatever the outcome. */
bool panel_make(snug_context *context, const model_file *model, const panel_request *request, panel *out);
void panel_free(panel *rows);
