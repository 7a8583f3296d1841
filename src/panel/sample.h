/* A fair sample of a stream of documents, in bounded memory. Each document draws a lot, from its place in its domain
 * alone. Whenever the sample outgrows its room, the largest domain keeps only the lower half of its lots. */
#pragma once

#include "panel/panel.h"

typedef enum { AS_TOKENS, AS_TEXT, AS_CHAT } document_form;

typedef struct {
    const char *name;
    const char *place; /* for errors: the file and line */
    int domain;
    document_form form;
    const char *text; /* or a chat as JSON, which takes far less memory than its values */
    uint64_t bytes;
    bool is_record;      /* a field of JSON, and not a file */
    const char *opening; /* of the whole text, where this is a passage of it */
    size_t passage;      /* from 1; 0 for a whole text */
    token_row tokens;
    token_row replies;  /* of a chat: as in row_label */
    bool is_row;        /* the tokens are a finished row: no BOS is added, and nothing is joined to them */
    const char *row_id; /* of a stored panel's row */
    uint64_t lot;       /* 0: it is always kept */
    void *owned;        /* by the sample: all that it points to */
} document;

typedef struct {
    uint64_t drawn, count, bytes;
    int halvings;
} sampled_domain;

/* Start with `sample kept = {.context = context, .wanted_tokens = N}`. With 0 tokens, all is kept. */
typedef struct {
    snug_context *context;
    int64_t wanted_tokens;
    document *documents; /* in the order in which they came */
    size_t count, capacity;
    size_t added; /* or passed over */
    sampled_domain domains[PANEL_MAX_DOMAINS];
    uint64_t bytes, checked_bytes;
} sample;

/* Gives the document its lot. False if that loses already, so that the document need not be read. */
bool sample_draw(sample *self, document *item);
/* Copies all that it points to. */
bool sample_add(sample *self, document item);
/* Joins the passages of each text whose domain is still whole, and names the others. */
bool sample_finish(sample *self);
void sample_free(sample *self);

/* Refuses to go on if reading would take so many more bytes than --memory leaves. */
bool reading_require_memory(snug_context *context, const char *place, uint64_t bytes);
